"""Measure training time at the size of the DyTGraph paper, and the false alarm rate of surges on real orders.

python -m benchmarks.trends [training] [surges]
"""

import argparse
from datetime import UTC, datetime

import numpy as np
import polars as pl

from benchmarks import report
from benchmarks.timing import measure_time
from cobuy.config.alerts import AlertConfig
from cobuy.demo.dataset import load_complete_journey
from models.common.job import JobContext
from models.trends.config import TrendConfig
from models.trends.job import TrendJob
from models.trends.surges import find_surges
from streams.aggregates.tags import fill_missing_tags
from tests.support.shops import build_snapshot

COMMUNITY_COUNT, TAG_COUNT, MONTH_COUNT = 14, 4_000, 25
ITEM_COUNT, TAGS_PER_ITEM, ORDER_COUNT, LINES_PER_ORDER = 20_000, 8, 100_000, 4
TRIAL_COUNT = 100
CHECK_COUNT = 10  # times that the detector runs during the current month
INJECTED_FRACTION = 0.03  # of a community's current orders receive a tag that 1% of its orders had


def measure_training() -> None:
    rng = np.random.default_rng(0)
    popularity = np.arange(1, TAG_COUNT + 1) ** -0.5
    item_tags = pl.Series(rng.choice(TAG_COUNT, (ITEM_COUNT, TAGS_PER_ITEM), p=popularity / popularity.sum()))
    orders = np.repeat(np.arange(ORDER_COUNT), LINES_PER_ORDER)
    items, months = rng.integers(ITEM_COUNT, size=len(orders)), pl.Series(orders * MONTH_COUNT // ORDER_COUNT)
    lines = pl.select(
        order_id=pl.Series(orders).cast(pl.String),
        time=pl.datetime(2020 + months // 12, 1 + months % 12, pl.Series(1 + orders % 28)),
        community=pl.Series(rng.integers(COMMUNITY_COUNT, size=ORDER_COUNT)[orders]).cast(pl.String),
        item_id=pl.Series(items).cast(pl.String),
        tags=item_tags.cast(pl.List(pl.String)).gather(items),
    )
    snapshot = build_snapshot(lines)
    with measure_time() as times:
        TrendJob().train(snapshot, TrendConfig(), JobContext(target_month=2020 * 12 + MONTH_COUNT))
    sizes = {"communities": COMMUNITY_COUNT, "tags": TAG_COUNT, "months": MONTH_COUNT}
    report.print_table(
        "The trends job", [sizes | {"nonzero cells": len(snapshot.read_totals("community_tag"))} | times]
    )


def measure_surges() -> None:
    """Count false alarms on shuffled orders, and detections of one injected surge per trial.

    Each trial assigns every order a random `period`: -1, the three reference months, with probability 3/4, or else
    the index of the first check of the current month that includes the order.
    """
    order_tags = _load_order_tags()
    orders = order_tags.select("order", "community").unique(maintain_order=True)
    rng, rate = np.random.default_rng(0), AlertConfig().false_discovery_rate
    community_sizes = orders.group_by("community").len("community_size")
    tag_sizes = order_tags.group_by("community", "tag").len().join(community_sizes, on="community")
    is_target = (pl.col("len") / pl.col("community_size")).is_between(0.009, 0.011)
    targets = tag_sizes.filter(is_target).select("community", "tag").sort("community", "tag")
    false_alarm_count = detection_count = 0
    for _ in range(TRIAL_COUNT):
        periods = pl.Series(rng.integers(-3 * CHECK_COUNT, CHECK_COUNT, len(orders)).clip(-1))
        period = pl.lit(periods).gather("order").alias("period")
        tag_totals = order_tags.group_by(period, "community", "tag").agg(orders=pl.len().cast(pl.Int64))
        community_totals = orders.group_by(period, "community").agg(orders=pl.len().cast(pl.Int64))
        false_alarm_count += any(
            len(_find_surges_at(check, tag_totals, community_totals, rate)) for check in range(CHECK_COUNT)
        )

        community, tag = targets.row(int(rng.integers(len(targets))))
        current = community_totals.filter(pl.col("period") >= 0, community=community).sort("period")
        injected = current.with_columns(
            tag=pl.lit(tag, tag_totals["tag"].dtype),
            orders=rng.binomial(current["orders"].to_numpy(), INJECTED_FRACTION),
        )
        surges = _find_surges_at(CHECK_COUNT, pl.concat([tag_totals, injected], how="diagonal"), community_totals, rate)
        detection_count += len(surges.filter(community=community, tag=tag))
    row = {
        "false discovery rate": rate,
        "trials": TRIAL_COUNT,
        "with a false alarm": false_alarm_count,
        "injected surges detected": detection_count,
    }
    report.print_table("Surges on the Complete Journey", [row])


def _load_order_tags() -> pl.DataFrame:
    """Return the distinct (order, community, tag) rows of the first four months, as integer codes."""
    lines = load_complete_journey().filter(pl.col("time") < datetime(2017, 5, 1, tzinfo=UTC))
    lines = lines.with_columns(pl.col("community").fill_null("unknown"), tags=pl.lit(None, pl.List(pl.String)))
    rows = fill_missing_tags(lines).select("order_id", "community", tag="tags").explode("tag").drop_nulls().unique()
    order = pl.col("order_id").rank("dense").cast(pl.Int64) - 1
    return rows.select(pl.col("community", "tag").rank("dense"), order=order).sort("order", "community", "tag")


def _find_surges_at(check: int, tag_totals: pl.DataFrame, community_totals: pl.DataFrame, rate: float) -> pl.DataFrame:
    """Run the detector on the periods up to `check`, with the current month as month 0."""

    def select_periods(totals: pl.DataFrame) -> pl.DataFrame:
        period = pl.col("period")
        return totals.filter(period <= check).with_columns(month=period.clip(-1, 0), units="orders")

    return find_surges(select_periods(tag_totals), select_periods(community_totals), 0, rate)


def main() -> None:
    parts = {"training": measure_training, "surges": measure_surges}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: both")
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
