"""Synthetic shops whose tags sell at known Poisson rates."""

from datetime import datetime

import numpy as np
import polars as pl

from tests.support.shops import build_snapshot

FIRST_MONTH = 2020 * 12


def simulate_shop(rates, seed=0, get_category=lambda tag: "all"):
    """Draw one-line orders from `rates`, [month, community, tag], from 2020-01. Return a snapshot and the counts."""
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rates)
    months, communities, tags = (np.repeat(axis.ravel(), counts.ravel()) for axis in np.indices(counts.shape))
    days = rng.integers(1, 29, len(months))
    lines = {
        "order_id": np.arange(len(months)).astype(str),
        "time": [datetime(2020 + month // 12, month % 12 + 1, day) for month, day in zip(months, days, strict=True)],
        "community": [f"c{community}" for community in communities],
        "item_id": [f"i{tag}" for tag in tags],
        "category": [get_category(tag) for tag in tags],
        "tags": [[f"t{tag}"] for tag in tags],
    }
    return build_snapshot(pl.DataFrame(lines)), counts


def build_constant_rates(month_count, community_count=2, tag_count=20):
    """Return rates that are equal in all months and communities, and rise with the tag index."""
    return np.tile(np.geomspace(0.5, 15, tag_count), (month_count, community_count, 1))
