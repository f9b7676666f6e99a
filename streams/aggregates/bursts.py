"""The rule that limits a burst of identical orders, such as a test run, in everything that ranks items.

Orders are identical if they have the same set of items, community and region. An order counts if fewer than its
limit of identical orders counted in the BURST_WINDOW before it; otherwise it is an excess order. The limit is
the number that counted from HISTORY_START to HISTORY_END earlier, so a basket that is bought steadily counts in full,
plus BASE_LIMIT. In a burst, which is BURST_SIZE identical orders in the BURST_WINDOW around the order, it is plus
BURST_LIMIT instead: three new orders already make an item the first offer of a best seller.
"""

import numpy as np
from numpy.typing import NDArray

from streams.common.jit import jit_entry, jit_helper
from streams.common.time import DAY

BASE_LIMIT, BURST_LIMIT, BURST_SIZE = 3, 1, 10  # orders
BURST_WINDOW, HISTORY_START, HISTORY_END = DAY // 24, 28 * DAY, DAY  # microseconds


def find_excess_orders(
    signatures: NDArray[np.uint64], times: NDArray[np.int64], keys: NDArray[np.uint64]
) -> NDArray[np.bool_]:
    """Return [order] whether it exceeds the limit. The sequence of the orders has no effect.

    Identical orders have equal `signatures`. Among those with equal `times`, the lowest `keys` count.
    """
    orders = np.lexsort((keys, times, signatures)).astype(np.int32)
    group_starts = np.flatnonzero(np.diff(signatures[orders])) + 1
    return _mark_groups(orders, np.concatenate([[0], group_starts, [len(orders)]]), np.array(times))


@jit_helper
def mark_excess_orders(
    group: NDArray[np.int32],
    start: int,
    times: NDArray[np.int64],
    running_counts: NDArray[np.int32],
    is_excess: NDArray[np.bool_],
) -> None:
    """Write `is_excess` and `running_counts` for the orders `group[start:]`, from those of the earlier ones.

    `group` has identical orders, sorted by time, as indices into the other arrays. An order's running count is the
    number of orders of its group that count, up to and including it. Adding or removing an order can change the
    results of the later orders, and of at most BURST_SIZE earlier ones.
    """

    def find_end(time: int) -> int:
        """Return the number of orders that are not later than `time`."""
        low, high = 0, len(group)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if times[group[middle]] <= time else (low, middle)
        return low

    def count_before(position: int) -> int:
        return int(running_counts[group[position - 1]]) if position else 0

    for position in range(start, len(group)):
        order, time = group[position], times[group[position]]
        is_burst = find_end(time + BURST_WINDOW // 2) - find_end(time - BURST_WINDOW // 2) >= BURST_SIZE
        history_count = count_before(find_end(time - HISTORY_END)) - count_before(find_end(time - HISTORY_START))
        recent_count = count_before(position) - count_before(find_end(time - BURST_WINDOW))
        is_excess[order] = recent_count >= history_count + (BURST_LIMIT if is_burst else BASE_LIMIT)
        running_counts[order] = count_before(position) + (not is_excess[order])


@jit_entry
def _mark_groups(
    orders: NDArray[np.int32], group_starts: NDArray[np.int64], times: NDArray[np.int64]
) -> NDArray[np.bool_]:
    running_counts, is_excess = np.empty(len(orders), np.int32), np.empty(len(orders), np.bool_)
    for group in range(len(group_starts) - 1):
        mark_excess_orders(orders[group_starts[group] : group_starts[group + 1]], 0, times, running_counts, is_excess)
    return is_excess
