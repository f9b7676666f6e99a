"""Every order that the order index retains, and the kernels that decide which of them it indexes.

A posting list is a range of `OrderLog.postings` with order numbers, sorted by time and then key. Its record has the
fields of POSTING_LIST_FIELDS.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streams.aggregates.bursts import BURST_SIZE, mark_excess_orders
from streams.common.jit import jit_entry, jit_helper

POSTING_LIST_FIELDS = [("first_posting", np.int32), ("order_count", np.int32), ("posting_capacity", np.int32)]
GROUP_DTYPE = np.dtype([*POSTING_LIST_FIELDS, ("marked_count", np.int32)])  # the first orders have current marks
# An order's state. An omitted order is cancelled, outside the window, or has more than `rules.max_items` items.
OMITTED, INDEXED, EXCESS = range(3)


class OrderLog(NamedTuple):
    """Orders are numbered by arrival. A changed order gets a new number."""

    keys: NDArray[np.uint64]  # [order]
    times: NDArray[np.int64]  # [order]
    is_active: NDArray[np.bool_]  # [order] false once it is removed
    states: NDArray[np.int8]  # [order]
    group_numbers: NDArray[np.int32]  # [order] index into `groups`
    running_counts: NDArray[np.int32]  # [order] see `mark_excess_orders`
    is_excess: NDArray[np.bool_]  # [order]
    groups: NDArray[Any]  # GROUP_DTYPE; the posting list of each set of identical orders, and last, of all orders
    line_prices: NDArray[np.int64]  # [line]
    postings: NDArray[np.int32]  # also `InvertedIndex.postings`
    posting_prices: NDArray[np.float32]  # [posting] the item's price in that order, or 0
    used_postings: NDArray[np.int64]  # [1]


def allocate_log(order_capacity: int, line_capacity: int) -> OrderLog:
    posting_capacity = 4 * line_capacity + 9 * order_capacity  # the bound for doubling; unwritten pages use no memory
    groups = np.zeros(order_capacity + 1, GROUP_DTYPE)
    groups["posting_capacity"][-1] = order_capacity
    return OrderLog(
        keys=np.empty(order_capacity, np.uint64),
        times=np.empty(order_capacity, np.int64),
        is_active=np.zeros(order_capacity, np.bool_),
        states=np.zeros(order_capacity, np.int8),
        group_numbers=np.empty(order_capacity, np.int32),
        running_counts=np.empty(order_capacity, np.int32),
        is_excess=np.zeros(order_capacity, np.bool_),
        groups=groups,
        line_prices=np.empty(line_capacity, np.int64),
        postings=np.empty(posting_capacity, np.int32),
        posting_prices=np.empty(posting_capacity, np.float32),
        used_postings=np.array([order_capacity]),
    )


@jit_entry
def add_or_remove_orders(log: OrderLog, order_numbers: NDArray[np.int32]) -> NDArray[np.int32]:
    """Remove each active order of `order_numbers`, and add each other one.

    Return them, followed by the orders that have thereby entered or left the excess of a burst.
    """
    keys, times, is_active, states, group_numbers, running_counts, is_excess, groups, _, postings, prices, used = log
    changed = list(order_numbers)
    for order_number in order_numbers:
        for group_number in (np.int64(group_numbers[order_number]), len(groups) - 1):
            group = groups[group_number]
            position = find_posting(postings, times, keys, group, order_number)
            if is_active[order_number]:
                delete_posting(postings, prices, group, position)
            else:
                insert_posting(postings, prices, used, group, position, order_number)
            group.marked_count = min(group.marked_count, max(position - BURST_SIZE, 0))
        is_active[order_number] = not is_active[order_number]
    for order_number in order_numbers:
        group = groups[group_numbers[order_number]]
        members = postings[group.first_posting : group.first_posting + group.order_count]
        mark_excess_orders(members, group.marked_count, times, running_counts, is_excess)
        for member in members[group.marked_count :]:
            if states[member] == (INDEXED if is_excess[member] else EXCESS):
                changed.append(member)
        group.marked_count = group.order_count
    return np.array(changed, np.int32)


@jit_helper
def find_posting(
    postings: NDArray[np.int32], times: NDArray[np.int64], keys: NDArray[np.uint64], record: Any, order_number: int
) -> int:
    """Return the position that the order has, or would have, in the posting list `record`."""
    time, key, low, high = times[order_number], keys[order_number], 0, record.order_count
    middle = high - 1  # most orders are the newest
    while low < high:
        other = postings[record.first_posting + middle]
        if times[other] < time or (times[other] == time and keys[other] < key):
            low = middle + 1
        else:
            high = middle
        middle = (low + high) // 2
    return low


@jit_helper
def insert_posting(
    postings: NDArray[np.int32],
    prices: NDArray[np.float32],
    used_postings: NDArray[np.int64],
    record: Any,
    position: int,
    order_number: int,
) -> None:
    """Insert `order_number` at `position` of the list `record`. The caller may then write its price."""
    if record.order_count == record.posting_capacity:  # move the list to the end, with twice the capacity
        for offset in range(record.order_count):
            postings[used_postings[0] + offset] = postings[record.first_posting + offset]
            prices[used_postings[0] + offset] = prices[record.first_posting + offset]
        record.first_posting, record.posting_capacity = used_postings[0], 2 * record.posting_capacity + 1
        used_postings[0] += record.posting_capacity
    start, one = np.uint64(record.first_posting + position), np.uint64(1)
    posting = np.uint64(record.first_posting + record.order_count)
    while posting > start:
        postings[posting], prices[posting] = postings[posting - one], prices[posting - one]
        posting -= one
    postings[start] = order_number
    record.order_count += 1


@jit_helper
def delete_posting(postings: NDArray[np.int32], prices: NDArray[np.float32], record: Any, position: int) -> None:
    record.order_count -= 1
    start, end = record.first_posting + position, record.first_posting + record.order_count
    later_postings, later_prices = postings[start : end + 1], prices[start : end + 1]
    for offset in range(end - start):
        later_postings[offset], later_prices[offset] = later_postings[offset + 1], later_prices[offset + 1]
