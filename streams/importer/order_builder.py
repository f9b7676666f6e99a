"""Group validated lines into JSON order events, and count the outcome of each row."""

import polars as pl

from streams.importer.formats.table import ROW_NUMBER
from streams.importer.summary import OUTCOMES, TABLE_NAME
from streams.importer.validation import EVENT_KEY_FIELDS, select_optional
from streams.importer.versions import get_order_key, join_split_orders
from streams.schema.events import Line


def build_order_events(lines: pl.DataFrame) -> pl.DataFrame:
    """Return one row per order and per refund, oldest first: `row_count` and the columns of `ImportBatch`.

    A `record` has the newest version, with its lines in the order of `lines`.
    """
    event_key = [name for name in EVENT_KEY_FIELDS if name in lines.columns]
    line = pl.struct(name for name in Line.__struct_fields__ if name in lines.columns)
    order_fields = [name for name in ("time", "community", "region", "currency") if name in lines.columns]
    has_many_tables = lines[TABLE_NAME].n_unique() > 1
    if has_many_tables and "updated_at" in event_key:
        lines = join_split_orders(lines, TABLE_NAME)
    lines = lines.with_columns(is_duplicate=_find_duplicates(lines, event_key) if has_many_tables else False)
    if "currency" in lines.columns and "price" in lines.columns:  # an order has one currency; drop prices in others
        is_other_currency = pl.col("currency") != pl.col("currency").min().over(event_key)
        lines = lines.with_columns(pl.when(~is_other_currency.fill_null(False)).then("price"))
    events = (
        lines.with_columns(
            is_return=(select_optional(lines, "quantity", pl.Float64) < 0) & ~pl.col("is_duplicate"),
            is_cancelled=select_optional(lines, "status", pl.Boolean),
            test=select_optional(lines, "test", pl.Boolean),
        )
        .group_by(event_key)
        .agg(
            pl.col(order_fields).min(),
            pl.col(TABLE_NAME).min_by(ROW_NUMBER) if has_many_tables else pl.col(TABLE_NAME).first(),
            pl.col(ROW_NUMBER).min(),
            pl.col("is_cancelled", "test").any(),
            return_count=pl.col("is_return").sum(),
            duplicate_count=pl.col("is_duplicate").sum(),
            lines=line.filter(~pl.col("is_duplicate")) if lines["is_duplicate"].any() else line,
            row_count=pl.len(),
            last_time=pl.col("time").max(),
        )
        .sort("time")
    )
    if "updated_at" in event_key:
        events = _select_newest_versions(events)
    if events["is_cancelled"].any():
        events = events.with_columns(
            pl.when(~pl.col("is_cancelled")).then("lines"), status=pl.when("is_cancelled").then(pl.lit("cancelled"))
        )
    optional_fields = [name for name in ("status", "lines") if name in events.columns]
    record = pl.struct(*event_key, *order_fields, *optional_fields, *(["test"] if events["test"].any() else []))
    return events.select(
        "order_id",
        pl.when(~pl.col("is_cancelled")).then("time"),
        TABLE_NAME,
        ROW_NUMBER,
        "row_count",
        is_multi_day=pl.col("last_time") - pl.col("time") > pl.duration(days=1),
        **_count_outcomes(events),
        record=record.struct.json_encode().cast(pl.Binary),
    )


def _find_duplicates(lines: pl.DataFrame, event_key: list[str]) -> pl.Expr:
    """Where overlapping tables have identical lines for an event, mark the lines of all but the first table."""
    line = pl.struct(name for name in ("item_id", "quantity", "price") if name in lines.columns)
    checksum = (line.hash() // 2**20).sum().over(*event_key, TABLE_NAME)  # the division prevents an overflow
    return pl.col(TABLE_NAME) != pl.col(TABLE_NAME).min().over(*event_key, checksum)


def _select_newest_versions(events: pl.DataFrame) -> pl.DataFrame:
    """Return the newest of the `events` of each order and refund. The rows of the others count as its duplicates."""
    order_key, row_count = get_order_key(events), pl.col("row_count")
    total_row_count = row_count.sum().over(order_key)
    is_undated_cancellation = pl.col("is_cancelled") & pl.col("updated_at").is_null()  # wins, as in the order store
    return (
        events.with_columns(total_row_count, duplicate_count=pl.col("duplicate_count") + total_row_count - row_count)
        .sort(is_undated_cancellation, pl.coalesce("updated_at", "time"), "is_cancelled", "updated_at")
        .unique(order_key, keep="last")
        .sort("time")
    )


def _count_outcomes(events: pl.DataFrame) -> dict[str, pl.Expr]:
    """Return, for each of `OUTCOMES`, the number of rows of each event that have it."""
    duplicate = pl.col("duplicate_count")
    ignored = pl.when("test").then(pl.col("row_count") - duplicate).otherwise(0)
    remaining = pl.col("row_count") - duplicate - ignored
    cancelled = pl.when("is_cancelled").then(remaining).otherwise(0)
    is_refund = select_optional(events, "refund_id", pl.String).is_not_null()
    returned = pl.when(is_refund).then(remaining).otherwise(pl.min_horizontal("return_count", remaining - cancelled))
    accepted = remaining - cancelled - returned
    return {
        "accepted": accepted,
        "returned": returned,
        "cancelled": cancelled,
        "duplicate": duplicate,
        "ignored": ignored,
    }


def build_cancellation_events(orders: pl.DataFrame, table_name: str) -> pl.DataFrame:
    """Return the columns of `ImportBatch` for cancelling `orders` (`order_id` and `time`), which stand for no rows."""
    record = pl.struct("order_id", "time", status=pl.lit("cancelled")).struct.json_encode().cast(pl.Binary)
    constants = {TABLE_NAME: table_name, "is_multi_day": False} | dict.fromkeys((ROW_NUMBER, *OUTCOMES), 0)
    return orders.with_columns(
        *(pl.lit(value).alias(name) for name, value in constants.items()), record=record, time=None
    )
