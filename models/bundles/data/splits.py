"""Time-based splits of a shop's orders for training, release validation and backtests."""

import numpy as np
import polars as pl

from models.bundles.data.baskets import BASKET_COLUMNS, Baskets, select_purchases
from streams.aggregates.lines import sort_lines
from streams.common.encoding import IdEncoder
from streams.common.errors import InsufficientDataError
from streams.common.time import DAY
from streams.snapshot.snapshot import Snapshot

# These counts and shares are of multi-item orders.
MIN_RANKER_ORDERS = 1_000
HOLDOUT_ORDERS, HOLDOUT_SHARE = 300, 0.03  # the smaller of the two is reserved for release validation
MAX_EXAMPLE_SHARE = 0.3

VALIDATION_SCAN_LINES = 300_000  # usually enough lines for the holdout to reach HOLDOUT_ORDERS
MAX_PERIODS, PERIOD_DAYS = 3, 28
BACKTEST_DAYS, BACKTEST_SHARE = 28, 0.25


def load_newest_baskets(snapshot: Snapshot, max_line_count: int, item_ids: pl.Series) -> Baskets:
    """Return the newest baskets in the window, up to `max_line_count` lines. `item_ids` must have all their items."""
    start_time = max(snapshot.window_start, snapshot.line_reader.find_newest_start(max_line_count))
    encoder = IdEncoder()
    encoder.encode_ids(item_ids)

    def encode_purchases(lines: pl.DataFrame) -> pl.DataFrame:
        purchases = select_purchases(lines.lazy(), "order_id", "line").collect(engine="in-memory")
        return purchases.with_columns(item_id=encoder.encode_ids(purchases["item_id"]))

    chunks = map(encode_purchases, snapshot.line_reader.iter_chunks(BASKET_COLUMNS, start_time))
    purchases = sort_lines(pl.concat(chunks)).drop("order_id", "line")
    return Baskets.from_purchases(purchases, purchases["item_id"].to_numpy()).take_newest(max_line_count)


def find_holdout_start(baskets: Baskets) -> int:
    """Return the index of the first order reserved for release validation. Only the embeddings train on those."""
    orders = baskets.multi_item_orders
    holdout_count = min(HOLDOUT_ORDERS, int(HOLDOUT_SHARE * len(orders)))
    return int(orders[-holdout_count]) if holdout_count else len(baskets)


def find_validation_start(snapshot: Snapshot, history_lines: int) -> int | None:
    """Return the time of the first holdout order, or None if there is none.

    It reads all `history_lines` lines only if the newest VALIDATION_SCAN_LINES do not determine the holdout.
    """
    for line_count in (min(VALIDATION_SCAN_LINES, history_lines), history_lines):
        lines = snapshot.line_reader.read_newest(line_count, BASKET_COLUMNS, snapshot.window_start)
        baskets = Baskets.from_lines(lines, lines["item_id"].unique())
        baskets = baskets.take_orders(np.flatnonzero(~baskets.find_excess_orders()))
        if len(lines) < line_count or HOLDOUT_SHARE * len(baskets.multi_item_orders) >= HOLDOUT_ORDERS:
            break
    start = find_holdout_start(baskets)
    return int(baskets.times[start]) if start < len(baskets) else None


def split_example_periods(baskets: Baskets, cart_count: int) -> list[int]:
    """Return the order indices that bound the periods to replay for about `cart_count` ranker examples.

    The list is empty if there are fewer than MIN_RANKER_ORDERS multi-item orders.
    """
    orders = baskets.multi_item_orders
    if len(orders) < MIN_RANKER_ORDERS:
        return []
    start = int(orders[-min(cart_count // 2, int(MAX_EXAMPLE_SHARE * len(orders)))])
    day_count = (baskets.times[-1] - baskets.times[start]) / DAY
    period_count = int(np.clip(round(day_count / PERIOD_DAYS), 1, MAX_PERIODS))
    return [int(boundary) for boundary in np.linspace(start, len(baskets), period_count + 1)]


def find_backtest_start(snapshot: Snapshot) -> int:
    """Return the start time of the last BACKTEST_DAYS days, or of the last BACKTEST_SHARE of the lines if later."""
    reader = snapshot.line_reader
    if snapshot.watermark is None or (first_time := reader.find_line_time(0)) == reader.find_line_time(len(reader) - 1):
        raise InsufficientDataError("a backtest of bundles needs orders with different times; import more history")
    start_by_days = (snapshot.watermark // DAY + 1 - BACKTEST_DAYS) * DAY
    return max(start_by_days, reader.find_line_time(int((1 - BACKTEST_SHARE) * len(reader))), first_time + 1)
