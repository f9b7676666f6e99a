"""The backtest's baselines: products by their count of orders shared with the cart, and best sellers."""

import numpy as np
from numpy.typing import NDArray

from index.evaluation.metrics import MethodLists
from index.schema import DEFAULT_LIMIT
from models.bundles.data.baskets import Baskets
from models.bundles.data.inverted_index import InvertedIndex
from models.bundles.data.order_index import OrderIndex
from streams.common.jit import jit_entry

BASELINE_METHODS = ("co-counts", "best sellers")
MAX_PRICE_TO_GAP_RATIO = 1.5  # with a threshold, baselines offer items priced from the gap to this multiple of it
MAX_SCANNED_ORDERS = 5_000  # a cart item's newest
MAX_CANDIDATES = 100_000  # only this many best sellers are offered


class Baselines:
    _counted_cart: NDArray[np.int32] | None  # the last cart, whose co-occurrence counts are cached

    def __init__(
        self,
        order_index: OrderIndex,
        products: NDArray[np.int32],
        prices: NDArray[np.int64],
        is_offerable: NDArray[np.bool_],
    ) -> None:
        """`order_index`, carts and lists are by product. The arrays are [item]; `add_orders` updates `prices`."""
        self._order_index, self._products, self.prices = order_index, products, prices
        self._offerable_items = np.flatnonzero(is_offerable)
        self._select_candidates()

    def add_orders(self, baskets: Baskets) -> None:
        self._order_index.replace_orders(baskets.keys, baskets.pool_items(self._products))
        self.prices[baskets.items[baskets.prices > 0]] = baskets.prices[baskets.prices > 0]
        self._select_candidates()

    def recommend_items(self, cart: NDArray[np.int32], gap: int) -> MethodLists:
        """Return each baseline's list. `gap` is 0 without a threshold. Sales break ties and fill a short list."""
        items, prices = self._candidates, self._variant_prices
        if gap:
            has_variant = np.zeros(len(items), np.bool_)
            has_variant[self._variant_ranks[(prices >= gap) & (prices <= MAX_PRICE_TO_GAP_RATIO * gap)]] = True
            items = items[has_variant]
        if self._counted_cart is not cart:  # each cart is requested twice: without a threshold, then with one
            self._counted_cart, self._counts = cart, _count_cooccurrences(self._order_index.arrays, cart)
        counts, depth = self._counts[items], DEFAULT_LIMIT + len(cart)  # the cart's own items are removed afterwards
        rows = np.flatnonzero(counts > 0)
        rows = rows[
            counts[rows] >= np.sort(counts[rows])[-depth:].min(initial=1 << 30)
        ]  # few, for the slow stable sort
        by_count = items[rows[np.argsort(-counts[rows], kind="stable")[:depth]]].tolist()
        by_sales, cart_items = items[:depth].tolist(), set(cart.tolist())
        return {
            method: [item for item in dict.fromkeys(ranked) if item not in cart_items][:DEFAULT_LIMIT]
            for method, ranked in zip(BASELINE_METHODS, (by_count + by_sales, by_sales), strict=True)
        }

    def _select_candidates(self) -> None:
        """Sort the offerable products by recent sales, and discard the cached co-occurrence counts."""
        sales, products = np.zeros_like(self._order_index.recent_sales), self._products[self._offerable_items]
        sales[products] = self._order_index.recent_sales[products]
        self._candidates = np.argsort(-sales, kind="stable")[: min(np.count_nonzero(sales), MAX_CANDIDATES)]
        ranks = np.full(len(sales), -1)
        ranks[self._candidates] = np.arange(len(self._candidates))
        variants = self._offerable_items[ranks[products] >= 0]
        self._variant_ranks, self._variant_prices = ranks[self._products[variants]], self.prices[variants]
        self._counted_cart = None


@jit_entry
def _count_cooccurrences(index: InvertedIndex, cart: NDArray[np.int32]) -> NDArray[np.int32]:
    """Return [item] the orders that it shares with a cart item, summed over `cart`."""
    counts = np.zeros(len(index.items), np.int32)
    for item in cart:
        record = index.items[item]
        end = record.first_posting + record.order_count
        for order_number in index.postings[end - min(record.order_count, MAX_SCANNED_ORDERS) : end]:
            order = index.orders[order_number]
            for line in range(order.first_line, order.first_line + order.line_count):
                counts[index.line_items[line]] += 1
    return counts
