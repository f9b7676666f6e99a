"""The arrays that lookups read, and the kernels that insert and remove orders.

An item's postings are the numbers of the orders that contain it. A segment is one community in one region. Postings
are sorted by time, so every statistic depends only on which orders are indexed, and not on their arrival.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.order_log import (
    EXCESS,
    INDEXED,
    OMITTED,
    POSTING_LIST_FIELDS,
    OrderLog,
    delete_posting,
    find_posting,
    insert_posting,
)
from streams.common.jit import jit_entry, jit_helper

SALES_HALF_LIVES = (1.0, 3.0, 10.0, 30.0, 120.0)  # days, one per column of `InvertedIndex.sales`
RECENT_SALES = 2  # the column that determines the best sellers
PRICE_SMOOTHING = 0.05  # the minimum weight of one sale in an item's moving average price
AVERAGED_PRICES = 400  # the weight of an older price is below float32 precision
MIN_REMAINING_SHARE = 1e-3  # a smaller difference of sales has lost precision, and is summed again

ORDER_DTYPE = np.dtype(
    [
        ("first_line", np.int32),  # the items are `line_items[first_line : first_line + line_count]`
        ("line_count", np.int16),
        ("visit_slot", np.int16),  # scratch, 0 between lookups; stored here to share the record's cache line
        ("segment", np.int32),
        ("day", np.float32),
    ]
)
ITEM_STATISTICS_DTYPE = np.dtype(
    [
        *POSTING_LIST_FIELDS,  # the orders are `postings[first_posting : first_posting + order_count]`
        ("multi_item_order_count", np.int32),
        ("first_day", np.float32),
        ("last_day", np.float32),
        ("price", np.float32),  # of the newest sale with a price
        ("average_price", np.float32),
        ("excess_order_count", np.int32),  # in bursts; not included in the other fields
        ("tie_breaker", np.uint32),  # a hash of its newest line; unlike the item's index, it is equal after a restart
    ]
)
SEGMENT_DTYPE = np.dtype([*POSTING_LIST_FIELDS, ("line_count", np.int32)])
# Indices into `InvertedIndex.counters`. MAX_TIME is an upper bound of the times of the indexed orders.
ACTIVE_ORDERS, ACTIVE_LINES, MAX_TIME = range(3)


class InvertedIndex(NamedTuple):
    """`orders` and `line_items` cover the whole `OrderLog`; the other arrays cover only its INDEXED orders."""

    orders: NDArray[Any]  # [order] ORDER_DTYPE
    line_items: NDArray[np.int32]  # [line]
    postings: NDArray[np.int32]  # oldest first within each posting list
    items: NDArray[Any]  # [item] ITEM_STATISTICS_DTYPE
    sales: NDArray[np.float64]  # [item, half-life] sum over orders of 2 ** ((day - decay_epoch_day) / half-life)
    segments: NDArray[Any]  # [segment] SEGMENT_DTYPE
    counters: NDArray[np.int64]


def allocate_index(log: OrderLog, order_counts: NDArray[np.int64]) -> InvertedIndex:
    """Return an empty index in which item i has capacity for `order_counts[i]` postings and a quarter more."""
    items = np.zeros(len(order_counts), ITEM_STATISTICS_DTYPE)
    capacities = order_counts + order_counts // 4
    items["posting_capacity"] = capacities
    items["first_posting"] = log.used_postings[0] + np.cumsum(capacities) - capacities
    log.used_postings[0] += capacities.sum()
    return InvertedIndex(
        orders=np.zeros(len(log.keys), ORDER_DTYPE),
        line_items=np.empty(len(log.line_prices), np.int32),
        postings=log.postings,
        items=items,
        sales=np.zeros((len(order_counts), len(SALES_HALF_LIVES))),
        segments=np.zeros(len(log.keys), SEGMENT_DTYPE),
        counters=np.zeros(3, np.int64),
    )


@jit_entry
def update_states(
    index: InvertedIndex,
    log: OrderLog,
    order_numbers: NDArray[np.int32],
    window_start: int,
    max_items: int,
    decay_epoch_day: float,
) -> NDArray[np.int8]:
    """Give each order the state that it should have. Return 1 if that indexed it, -1 for the reverse, otherwise 0."""
    signs, states, items = np.zeros(len(order_numbers), np.int8), log.states, index.items
    for row, order_number in enumerate(order_numbers):
        order, old_state, state = index.orders[order_number], states[order_number], OMITTED
        if log.is_active[order_number] and log.times[order_number] >= window_start and order.line_count <= max_items:
            state = EXCESS if log.is_excess[order_number] else INDEXED
        states[order_number], signs[row] = state, np.int8(state == INDEXED) - np.int8(old_state == INDEXED)
        if signs[row]:
            _count_order(index, log, order_number, signs[row], decay_epoch_day)
        if (state == EXCESS) != (old_state == EXCESS):
            for line in range(order.first_line, order.first_line + order.line_count):
                items[index.line_items[line]].excess_order_count += 1 if state == EXCESS else -1
    return signs


@jit_helper
def _count_order(index: InvertedIndex, log: OrderLog, order_number: int, sign: int, decay_epoch_day: float) -> None:
    """Add an order to the postings and the statistics if `sign` is 1, and remove it if `sign` is -1."""
    orders, line_items, postings, items, sales, segments, counters = index
    keys, times, prices, used_postings = log.keys, log.times, log.posting_prices, log.used_postings
    order, line_prices, decay_weights = orders[order_number], log.line_prices, np.empty(len(SALES_HALF_LIVES))
    for column in range(len(SALES_HALF_LIVES)):
        decay_weights[column] = np.exp2((order.day - decay_epoch_day) / SALES_HALF_LIVES[column])

    is_newest, counters[MAX_TIME] = (
        times[order_number] > counters[MAX_TIME],
        max(times[order_number], counters[MAX_TIME]),
    )

    def update_list(record: Any) -> int:
        if is_newest and record.order_count < record.posting_capacity:  # the usual case, without the cost of calls
            postings[record.first_posting + record.order_count] = order_number
            record.order_count += 1
            return int(record.order_count - 1)
        position = find_posting(postings, times, keys, record, order_number)
        if sign > 0:
            insert_posting(postings, prices, used_postings, record, position, order_number)
        else:
            delete_posting(postings, prices, record, position)
        return position

    update_list(segments[order.segment])
    segments[order.segment].line_count += sign * order.line_count
    counters[ACTIVE_ORDERS] += sign
    counters[ACTIVE_LINES] += sign * order.line_count
    for line in range(order.first_line, order.first_line + order.line_count):
        item_index = line_items[line]
        item = items[item_index]
        position = update_list(item)
        item.multi_item_order_count += sign * (order.line_count > 1)
        for column in range(len(SALES_HALF_LIVES)):
            sales[item_index, column] += sign * decay_weights[column]
            if sign < 0 and sales[item_index, column] < MIN_REMAINING_SHARE * decay_weights[column]:
                sales[item_index, column] = 0
                for posting in range(item.first_posting, item.first_posting + item.order_count):
                    days = orders[postings[posting]].day - decay_epoch_day
                    sales[item_index, column] += np.exp2(days / SALES_HALF_LIVES[column])
        if sign > 0:
            prices[item.first_posting + position] = line_prices[line]
        if position == 0:
            item.first_day = orders[postings[item.first_posting]].day if item.order_count else 0
        if sign > 0 and position == item.order_count - 1:
            item.last_day, item.tie_breaker = order.day, keys[order_number] - np.uint64(line - order.first_line)
            _update_average_price(item, prices[item.first_posting + position], position)
        else:
            _reset_newest_statistics(orders, line_items, postings, keys, prices, item, item_index)


@jit_helper
def _update_average_price(item: Any, price: np.float32, position: int) -> None:
    """Add the `price` of the posting at `position` to the moving average of `item`. A price of 0 is unknown."""
    if price > 0:
        rate = max(PRICE_SMOOTHING, 1 / (position + 1)) if item.average_price else 1.0
        item.price, item.average_price = price, item.average_price + rate * (price - item.average_price)


@jit_helper
def _reset_newest_statistics(
    orders: NDArray[Any],
    line_items: NDArray[np.int32],
    postings: NDArray[np.int32],
    keys: NDArray[np.uint64],
    posting_prices: NDArray[np.float32],
    item: Any,
    item_index: int,
) -> None:
    """Set the fields of the record `item` that depend on its newest postings."""
    prices = posting_prices[item.first_posting : item.first_posting + item.order_count]
    start, price_count = len(prices), 0
    while start and price_count < AVERAGED_PRICES:
        start -= 1
        price_count += prices[start] > 0
    item.price = item.average_price = item.last_day = item.tie_breaker = 0
    for position in range(start, len(prices)):
        _update_average_price(item, prices[position], position)
    if item.order_count:
        newest = postings[item.first_posting + item.order_count - 1]
        order, offset = orders[newest], 0
        while line_items[order.first_line + offset] != item_index:
            offset += 1
        item.last_day, item.tie_breaker = order.day, keys[newest] - np.uint64(offset)
