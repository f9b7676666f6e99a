"""Aggregates order lines into monthly totals per tag and community, and marks the top lists."""

from collections.abc import Iterator

import polars as pl

from models.common.monthly import get_local_time
from models.trends.config import TrendConfig
from models.trends.line_filter import build_line_filter
from streams.aggregates.lines import UNKNOWN
from streams.aggregates.totals import sum_totals
from streams.common.limits import QUANTITY_SCALE
from streams.snapshot.snapshot import Snapshot

_LIST_KEY = ("month", "community", "category")
_COLUMNS = ("order_id", "time", "month", "community", "region", "item_id", "quantity", "price", "category", "tags")
_SQRT_UNITS = pl.col("units").clip(lower_bound=0).sqrt()  # reduces the influence of bulk orders

# Aggregations over the orders that contain a tag. "late" and "last" weight the end of the month, which predicts the
# next month best.
SIGNALS = {
    "orders": pl.len(),
    "sqrt_units": _SQRT_UNITS.sum(),
    "late_orders": (0.5 ** (pl.col("days_left") / 10)).sum(),
    "last_orders": (0.5 ** (pl.col("days_left") / 3)).sum(),
    "late_sqrt_units": (0.5 ** (pl.col("days_left") / 10) * _SQRT_UNITS).sum(),
    "small_orders": (pl.col("order_line_count") ** -0.5).sum(),
    "repeats": pl.col("is_repeat").sum(),
    "launches": pl.col("is_launch").sum(),
    "log_prices": pl.col("log_price").sum(),
    "regions": pl.col("region").n_unique(),
}


def compute_tag_totals(snapshot: Snapshot, config: TrendConfig) -> pl.DataFrame:
    """Return one row per month, community, category and tag sold, with units, threshold, listed and the `SIGNALS`.

    The category is "" unless `config.per_category` is set. A tag is listed if its units exceed the threshold of its
    top list, so tags that tie with the threshold are not.
    """
    threshold = pl.col("units").quantile(1 - config.top_percent / 100, "linear").over(_LIST_KEY)
    totals = pl.concat(map(_aggregate_lines, _iter_line_features(snapshot, config))).with_columns(threshold=threshold)
    return totals.with_columns(listed=pl.col("units") > pl.col("threshold")).sort(*_LIST_KEY, "tag")


def count_surge_totals(snapshot: Snapshot, first_month: int, last_month: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the totals "community_tag" and "community" of these months, from only the lines that count."""
    reader, keys = snapshot.line_reader, ("month", "community")
    start, end = reader.find_month_start(first_month), reader.find_month_start(last_month + 1)
    is_counted = build_line_filter(snapshot, start, end)
    purchase = pl.when(pl.col("quantity") > 0).then(pl.col("order_id").rle_id())
    sums = {"units": pl.sum("quantity"), "orders": pl.col("order").drop_nulls().n_unique().cast(pl.Int64)}
    tag_totals, community_totals = [], []
    for span in reader.iter_spans([*keys, "order_id", "item_id", "quantity", "tags"], start, end):
        lines = span.lazy().filter(is_counted).select(*keys, "quantity", tag="tags", order=purchase)
        tag_totals.append(lines.explode("tag").drop_nulls("tag").group_by(*keys, "tag").agg(**sums).collect())
        community_totals.append(lines.group_by(keys).agg(**sums).collect())
    units = pl.col("units") / QUANTITY_SCALE
    return sum_totals(tag_totals).with_columns(units), sum_totals(community_totals).with_columns(units)


def _iter_line_features(snapshot: Snapshot, config: TrendConfig) -> Iterator[pl.DataFrame]:
    """Yield each month's order lines with derived columns. None depends on a later month, so backtests share them."""
    local_time = get_local_time(snapshot.config.time_zone)
    log_price = pl.col("price").log()
    item_key = pl.col("item_id").hash()
    buyer_key = pl.struct("item_id", "community", "region").hash()  # approximates a customer's purchase of an item
    seen_items = seen_buyers = pl.Series([], dtype=pl.UInt64)
    is_counted = build_line_filter(snapshot)
    for all_lines in snapshot.line_reader.iter_months(_COLUMNS):
        lines = all_lines.filter(is_counted)
        yield lines.select(
            "month",
            "community",
            "quantity",
            category=pl.col("category").fill_null(UNKNOWN) if config.per_category else pl.lit(""),
            tag="tags",
            order=pl.col("order_id").rle_id(),
            region=pl.col("region").hash(),
            days_left=local_time.dt.days_in_month() - local_time.dt.day(),
            order_line_count=pl.len().over(pl.col("order_id").rle_id()),
            is_repeat=buyer_key.is_in(seen_buyers.implode()),
            is_launch=~item_key.is_in(seen_items.implode()),
            log_price=(log_price - log_price.mean()).fill_null(0),
        )
        seen_items = pl.concat([seen_items, lines.select(item_key).to_series()]).unique()
        seen_buyers = pl.concat([seen_buyers, lines.select(buyer_key).to_series()]).unique()


def _aggregate_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Aggregate by order and then by tag. Units are net of returns; the signals count only purchases."""
    orders = (
        lines.lazy()
        .explode("tag")
        .drop_nulls("tag")
        .group_by(*_LIST_KEY, "tag", "order", maintain_order=True)
        .agg(
            pl.first("region", "days_left", "order_line_count"),
            pl.mean("is_repeat", "is_launch", "log_price"),
            pl.sum("quantity"),
        )
        .with_columns(units=pl.col("quantity") / QUANTITY_SCALE)
        .collect(engine="in-memory")  # the streaming engine is slower here, and its float sums vary between runs
    )
    units = orders.group_by(*_LIST_KEY, "tag").agg(units=pl.sum("quantity") / QUANTITY_SCALE)
    signals = orders.filter(pl.col("quantity") > 0).group_by(*_LIST_KEY, "tag").agg(**SIGNALS)
    return units.filter(pl.col("units") > 0).join(signals, on=[*_LIST_KEY, "tag"])
