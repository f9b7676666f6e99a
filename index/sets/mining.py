"""Finds the pairs and triples of products whose lift is significant.

The co-purchase graph proposes the pairs. Its counts are only upper bounds: they include bursts, and an order with two
variants of a product counts twice when the variants' edges are summed. So every set is counted again on the orders.
"""

from functools import reduce
from math import comb
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from index.sets.null_model import NullModel, compute_lower_bounds
from streams.aggregates.sliced_graph import SlicedGraph

MIN_ORDERS = 5
MIN_LIFT = 1.5  # for the lower bound
MAX_PRODUCTS = 50_000  # the best sellers
MAX_COUNTED_SETS = 10_000  # of each size: the most promising candidates
MIN_EXPECTED_ORDERS = 0.01  # keeps a lift finite


class SetStatistics(NamedTuple):
    products: NDArray[np.integer]  # [set, member] ascending within a set
    order_counts: NDArray[np.integer]  # [set]
    lifts: NDArray[np.float64]  # [set]
    lift_bounds: NDArray[np.float64]  # [set] lower bounds

    @property
    def scores(self) -> NDArray[np.float64]:
        """[set] the orders that chance does not explain, at the lower bound of the lift."""
        return self.order_counts * (1 - 1 / self.lift_bounds)


def find_significant_sets(
    orders: sparse.csc_array, is_eligible: NDArray[np.bool_], graph: SlicedGraph, graph_products: NDArray[np.integer]
) -> list[SetStatistics]:
    """Return the significant pairs, and the significant triples, of the products for which `is_eligible` is true.

    `orders` is [order, product], with sorted indices and one entry for each product in an order. `graph` includes at
    least those orders. `graph_products` has the product of each of `graph.items`, or -1.
    """
    order_counts, order_sizes = np.diff(orders.indptr), np.bincount(orders.indices)
    products = np.flatnonzero(is_eligible & (order_counts >= MIN_ORDERS))
    products = products[np.argsort(-order_counts[products], kind="stable")[:MAX_PRODUCTS]]
    if len(products) < 2:
        return []
    model, product_count = NullModel(order_counts, order_sizes), len(products)

    pairs, max_counts = _pool_edges(graph, graph_products, products, len(order_counts))
    pairs = _select_significant(pairs, max_counts, model.predict_pair_counts(pairs), product_count)[0].products
    histograms = _count_orders_by_size(orders, order_sizes, pairs)
    pair_statistics, rows = _select_significant(
        pairs, histograms.sum(axis=1), model.predict_pair_counts(pairs), product_count
    )

    # A triple is compared with each of its pairs plus the third product by chance, and gets the lowest of the three
    # lifts. Otherwise any strong pair would make a triple with any best seller.
    pairs, histograms = pairs[rows], histograms[rows]
    triples, opposite_pairs = _find_triangles(pairs)
    expected_counts = [
        model.predict_triple_counts(pairs[pair_rows], histograms[pair_rows], members)
        for members, pair_rows in zip(triples.T, opposite_pairs.T, strict=True)
    ]
    triple_counts = _count_orders_by_size(orders, order_sizes, triples).sum(axis=1)
    triple_statistics, _ = _select_significant(triples, triple_counts, np.max(expected_counts, axis=0), product_count)
    return [pair_statistics, triple_statistics]


def _pool_edges(
    graph: SlicedGraph, graph_products: NDArray[np.integer], products: NDArray[np.integer], product_count: int
) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Return the pairs of `products` whose variants' edges sum to at least MIN_ORDERS, [pair, 2], and those sums."""
    items, item_count = np.flatnonzero(np.isin(graph_products, products)).astype(np.int32), len(graph_products)
    pooling = sparse.csr_array((np.ones_like(items), (items, graph_products[items])), (item_count, product_count))
    sums = sparse.csr_array((product_count, product_count), dtype=np.int32)
    for offsets, neighbors, counts in graph.iter_slices("order_counts"):
        sums += pooling.T.tocsr() @ sparse.csr_array((counts, neighbors, offsets), (item_count, item_count)) @ pooling
    edges = (sums + sums.T).tocoo()
    is_retained = (edges.data >= MIN_ORDERS) & (edges.row < edges.col)
    return np.column_stack([edges.row[is_retained], edges.col[is_retained]]), edges.data[is_retained]


def _select_significant(
    sets: NDArray[np.integer], counts: NDArray[np.integer], expected_counts: NDArray[np.float64], product_count: int
) -> tuple[SetStatistics, NDArray[np.intp]]:
    """Return the best MAX_COUNTED_SETS of the significant `sets`, best first, and their rows in `sets`.

    The bounds allow for every possible set of `product_count` products, since the same orders chose the candidates.
    """
    expected_counts = np.maximum(expected_counts, MIN_EXPECTED_ORDERS)
    lift_bounds = compute_lower_bounds(counts, comb(product_count, sets.shape[1])) / expected_counts
    rows = np.flatnonzero((lift_bounds >= MIN_LIFT) & (counts >= MIN_ORDERS))
    columns = sets, counts, counts / expected_counts, lift_bounds
    scores = SetStatistics._make(column[rows] for column in columns).scores
    rows = rows[np.lexsort((*sets[rows].T, -scores))[:MAX_COUNTED_SETS]]
    return SetStatistics._make(column[rows] for column in columns), rows


def _count_orders_by_size(
    orders: sparse.csc_array, order_sizes: NDArray[np.intp], sets: NDArray[np.integer]
) -> NDArray[np.int32]:
    """Return [set, order size] the number of orders that contain all products of the set."""
    histograms = np.zeros((len(sets), order_sizes.max() + 1), np.int32)
    for histogram, products in zip(histograms, sets.tolist(), strict=True):
        postings = [orders.indices[orders.indptr[product] : orders.indptr[product + 1]] for product in products]
        shared_orders = reduce(_compute_intersection, sorted(postings, key=len))
        histogram[:] = np.bincount(order_sizes[shared_orders], minlength=len(histogram))
    return histograms


def _compute_intersection(shorter: NDArray[np.integer], longer: NDArray[np.integer]) -> NDArray[np.integer]:
    """Return the values that are in both arrays, which are sorted."""
    shared: NDArray[np.integer] = shorter[longer.take(longer.searchsorted(shorter), mode="clip") == shorter]
    return shared


def _find_triangles(pairs: NDArray[np.integer]) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
    """Return up to MAX_COUNTED_SETS triples whose three pairs are all in `pairs`, preferring earlier pairs.

    The second result, also [triple, 3], has for each member the row in `pairs` of the other two members.
    """
    ab, ac, bc = (pl.LazyFrame(pairs, list(name), orient="row").with_row_index(name) for name in ("ab", "ac", "bc"))
    triangles = ab.join(bc, on="b").join(ac, on=["a", "c"]).sort(pl.max_horizontal("ab", "ac", "bc"), "ab", "ac")
    table = triangles.head(MAX_COUNTED_SETS).collect()
    return table["a", "b", "c"].to_numpy(), table["bc", "ac", "ab"].to_numpy()
