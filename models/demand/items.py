"""One item's demand by region: its category's forecast times its recent share of the category. Needs no torch."""

import numpy as np
import polars as pl

from models.common.monthly import find_forecast_months
from models.demand.intervals import compute_count_interval, has_integer_units
from streams.aggregates.lines import UNKNOWN
from streams.common.errors import InsufficientDataError
from streams.common.limits import QUANTITY_SCALE
from streams.common.time import parse_month
from streams.snapshot.snapshot import Snapshot

HALF_LIFE_MONTHS = 1.5
PRIOR_ORDER_COUNT = 5  # at this many expected orders, a region's share and the shop-wide share have equal weight
SHARE_VARIATION = 0.5  # the monthly coefficient of variation of a small item's share of its category
INTERVAL_WIDTH = 2.56  # of an 80% normal interval, in standard deviations


def forecast_item_demand(snapshot: Snapshot, demand: pl.DataFrame, item_id: str) -> pl.DataFrame:
    """Derive the columns month, region, item_id, units, low and high from `demand`, the table of a demand model."""
    target_name = demand["month"][0]
    months = find_forecast_months(snapshot, parse_month(target_name))
    lines = snapshot.line_reader.read(["month", "region", "order_id", "category", "quantity"], item_id=item_id)
    lines = lines.filter(pl.col("month").is_in(months.complete)).select(
        "month", "region", "order_id", pl.col("category").fill_null(UNKNOWN), units=pl.col("quantity") / QUANTITY_SCALE
    )
    if (purchases := lines.filter(pl.col("units") > 0)).is_empty():
        raise InsufficientDataError(
            f'item "{item_id}" has no sales in a whole month before {target_name}; '
            "check its id, or score a new item with `cobuy listings`"
        )
    in_category = pl.col("category") == purchases["category"][-1]
    purchases = purchases.filter(in_category)
    since_launch = pl.col("month").is_between(purchases["month"][0], months.latest)
    decay = 0.5 ** ((months.latest - pl.col("month")) / HALF_LIFE_MONTHS)
    recent_units = (pl.col("units") * decay).sum().clip(lower_bound=0)

    cells = demand.filter(in_category)
    if cells.is_empty():
        raise InsufficientDataError(
            f'the category of item "{item_id}" is newer than the forecast; run `cobuy train demand`'
        )
    for name, table in (("item_units", lines), ("category_units", snapshot.read_totals("region_category"))):
        sums = table.filter(in_category, since_launch).group_by("region").agg(recent_units.alias(name))
        cells = cells.join(sums, on="region", how="left", maintain_order="left").fill_null(0)
    item_units, category_units, forecast = (cells[n].to_numpy() for n in ("item_units", "category_units", "units"))

    order_size = float(purchases["units"].sum()) / purchases["order_id"].n_unique()
    overall_share = max(item_units.sum(), 1e-9) / max(category_units.sum(), item_units.sum(), 1e-9)
    prior_units = PRIOR_ORDER_COUNT * order_size
    share = np.minimum((item_units + prior_units) / (category_units + prior_units / overall_share), 1)
    category_variation = (cells["high"] - cells["low"]).to_numpy() / INTERVAL_WIDTH / np.maximum(forecast, 1e-9)
    rate_variation = np.hypot(category_variation, SHARE_VARIATION * (1 - share))
    units, integer_units = share * forecast, has_integer_units(purchases["units"].to_numpy())
    low, high = compute_count_interval(units, order_size * (1 - share), integer_units, rate_variation)
    table = cells.select("month", "region", item_id=pl.lit(item_id), units=units, low=low, high=high)
    return table.with_columns(pl.col("units", "low", "high").round(4))
