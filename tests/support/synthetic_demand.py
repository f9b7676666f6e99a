"""Synthetic shops built from an array of units, [month, region, category], that starts in January 2023."""

from datetime import datetime

import numpy as np
import polars as pl

from models.common.monthly import ForecastMonths, MonthlyArrays
from streams.common.time import parse_month

FIRST_MONTH = parse_month("2023-01")


def build_monthly_arrays(units, gap_indices=()):
    """Every order has one unit. The months at `gap_indices` are marked as gaps."""
    units = np.asarray(units, np.float32)
    regions = pl.Series("region", [f"r{index:04}" for index in range(units.shape[1])])
    categories = pl.Series("category", [f"c{index:04}" for index in range(units.shape[2])])
    complete = tuple(FIRST_MONTH + index for index in range(len(units)) if index not in gap_indices)
    return MonthlyArrays(ForecastMonths(FIRST_MONTH + len(units), complete), regions, categories, units, np.ceil(units))


def build_order_lines(units):
    """Return one single-line order per nonzero element, with one item per category."""
    rows = [
        {
            "order_id": f"{month}/{region}/{category}",
            "time": datetime(2023 + month // 12, month % 12 + 1, 1),
            "region": f"r{region:04}",
            "item_id": f"i{category}",
            "category": f"c{category:04}",
            "quantity": float(units[month, region, category]),
        }
        for month, region, category in np.argwhere(units).tolist()
    ]
    return pl.DataFrame(rows)


def compute_wape(forecast, actual):
    return abs(forecast - actual).sum() / actual.sum()
