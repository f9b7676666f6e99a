"""Holdout cases for training and backtests: some items of a real order form the cart, and the others are hidden."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.config import MAX_QUERY_ITEMS
from models.bundles.data.baskets import Baskets
from streams.common.time import DAY

MIN_REPLAY_BATCHES = 10


class HoldoutCase(NamedTuple):
    order: int  # index into the baskets
    cart: NDArray[np.int32]
    hidden: NDArray[np.int32]  # in random order


def sample_cases(
    baskets: Baskets, cases_per_order: float | NDArray[np.floating], short_cart_share: float, rng: np.random.Generator
) -> list[list[HoldoutCase]]:
    """Return a list of distinct cases for each order; multi-item orders get `cases_per_order` on average.

    `cases_per_order` is a scalar or [order]. A cart has all items but one, up to MAX_QUERY_ITEMS. With probability
    `short_cart_share`, its size is drawn uniformly from 1 to that maximum instead.
    """
    cases: list[list[HoldoutCase]] = [[] for _ in range(len(baskets))]
    remainder, mean_counts = 0.5, np.broadcast_to(cases_per_order, len(baskets)).tolist()
    for order in baskets.multi_item_orders.tolist():
        case_count, remainder = divmod(remainder + mean_counts[order], 1)
        items = baskets.items[baskets.starts[order] : baskets.starts[order + 1]]
        for case_index in range(min(int(case_count), len(items))):
            should_shuffle = case_index == 0 or len(items) > MAX_QUERY_ITEMS + 1
            items = rng.permutation(items) if should_shuffle else np.concatenate([items[1:], items[:1]])
            max_size = min(len(items) - 1, MAX_QUERY_ITEMS)
            cart_size = int(rng.integers(max_size)) + 1 if rng.random() < short_cart_share else max_size
            cases[order].append(HoldoutCase(order, items[:cart_size], items[cart_size:]))
    return cases


def iter_replay_batches(baskets: Baskets) -> Iterator[tuple[int, int]]:
    """Yield (start, end) ranges of orders. A replay queries the cases of a range before it indexes those orders.

    A range ends at midnight UTC, or earlier if it would exceed 1 / MIN_REPLAY_BATCHES of the orders.
    """
    max_size, start = max(len(baskets) // MIN_REPLAY_BATCHES, 1), 0
    while start < len(baskets):
        midnight = (baskets.times[start] // DAY + 1) * DAY
        end = min(int(np.searchsorted(baskets.times, midnight)), start + max_size)
        yield start, end
        start = end
