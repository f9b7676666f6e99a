"""Selects the order lines that count toward trends and surges. The stored totals count every line."""

import polars as pl

from streams.aggregates.bursts import HISTORY_START, find_excess_orders
from streams.snapshot.line_reader import MAX_TIME, MIN_TIME
from streams.snapshot.snapshot import Snapshot

_ORDER_KEY = pl.col("order_id").hash()
_SIGNATURE_COLUMNS = ("order_id", "time", "community", "region", "item_id", "quantity")


def build_line_filter(snapshot: Snapshot, start: int = MIN_TIME, end: int = MAX_TIME) -> pl.Expr:
    """Return a predicate on `order_id` and `item_id`, valid for the lines from time `start` to `end`.

    It is false for `never_offer` items, and for the excess orders of a burst.
    """
    spans = snapshot.line_reader.iter_spans(_SIGNATURE_COLUMNS, start - HISTORY_START, end)
    orders = pl.concat(map(_compute_signatures, spans))
    is_excess = find_excess_orders(*(orders[name].to_numpy(writable=True) for name in ("signature", "time", "key")))
    excess_keys, item_ids = orders["key"].filter(is_excess), snapshot.catalog.filter("never_offer")["item_id"]
    return ~(_ORDER_KEY.is_in(excess_keys.implode()) | pl.col("item_id").is_in(item_ids.implode()))


def _compute_signatures(lines: pl.DataFrame) -> pl.DataFrame:
    """Return each order's `key` and `time`, and a `signature` of its community, region and set of purchased items."""
    purchases = lines.lazy().filter(pl.col("quantity") > 0)
    hashes = purchases.select("time", key=_ORDER_KEY, signature=pl.struct("item_id", "community", "region").hash())
    return hashes.unique().group_by("key").agg(pl.first("time"), pl.sum("signature")).collect(engine="in-memory")
