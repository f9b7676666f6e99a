"""From products to variants: before ranking, one that passes the filter; after it, the likeliest for the cart."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from index.pipeline.reasons import count_shared_orders
from index.pipeline.result import ScoredItems
from index.state import RecommenderState
from models.bundles.config import MAX_QUERY_ITEMS
from models.bundles.data.inverted_index import SALES_HALF_LIVES
from models.bundles.retrieval.candidates import CandidateSet
from streams.common.jit import jit_entry

SIZE_MATCH_FACTOR, OPTION_MATCH_FACTOR = 100.0, 3.0  # on a variant's prior, for each value shared with a cart item
# How many shared orders weigh as much as the prior, with and without a matching size.
SIZE_PRIOR_ORDERS, SALES_PRIOR_ORDERS = 20.0, 2.0
SALES_SMOOTHING = 0.5  # of the mean sales of a product's variants; added to each, so that a new one can be chosen

_SALES_COLUMN = SALES_HALF_LIVES.index(30.0)

type WeightFunction = Callable[[NDArray[np.int32]], NDArray[np.float32]]  # items -> filter weights; 0 fails


def select_passing_variants(
    state: RecommenderState, candidates: CandidateSet, compute_weights: WeightFunction
) -> CandidateSet:
    """Replace each candidate by its product's variant of the highest weight.

    A product that occurs several times gets the sum of its scores at its first position, and 0 at the others.
    """
    index = state.catalog.variants
    if not index.has_products:
        return candidates
    variants = index.expand_items(candidates.items)
    scratch, weights = state.generator.scratch.items, compute_weights(variants)
    return _select_by_weight(index.first_variants, scratch, variants, weights, candidates.scores)


def select_likeliest_variants(
    state: RecommenderState, cart_items: list[int], ranked: ScoredItems, compute_weights: WeightFunction
) -> ScoredItems:
    """Replace each of `ranked`, which pass the filter and are distinct products, by its likeliest passing variant."""
    if not state.catalog.variants.has_products:
        return ranked
    variants = state.catalog.variants.expand_items(ranked.items)
    variants = variants[compute_weights(variants) > 0]
    return ScoredItems(variants[find_likeliest_rows(state, cart_items, variants)], ranked.scores)


def find_likeliest_rows(state: RecommenderState, cart_items: list[int], items: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return, for each product in `items` in order of first occurrence, the position of its likeliest variant."""
    catalog, index = state.catalog, state.item_order_index
    if not catalog.variants.has_products:
        return np.arange(len(items))
    cart = np.array(cart_items[-MAX_QUERY_ITEMS:], np.int32)
    sales = index.arrays.sales[items, _SALES_COLUMN] * index.decay_factors[_SALES_COLUMN]
    shared_counts = count_shared_orders(index.arrays, state.generator.scratch.orders, cart, items)
    products = catalog.variants.first_variants[items]
    return _find_likeliest_rows(catalog.option_codes, cart, items, products, sales.astype(np.float32), shared_counts)


@jit_entry
def _select_by_weight(
    first_variants: NDArray[np.int32],
    positions: NDArray[np.int32],
    variants: NDArray[np.int32],
    weights: NDArray[np.float32],
    scores: NDArray[np.float32],
) -> CandidateSet:
    """`variants` has a run for each of `scores`. `positions` is [item] scratch space, all -1 before and after."""
    items, summed_scores = np.empty(len(scores), np.int32), np.zeros(len(scores), np.float32)
    row, best_weight = -1, np.float32(0)
    for index, variant in enumerate(variants):
        if first_variants[variant] == variant:
            row, best_weight = row + 1, np.float32(-1)
            if positions[variant] < 0:
                positions[variant] = row
            summed_scores[positions[variant]] += scores[row]
        if weights[index] > best_weight:
            items[row], best_weight = variant, weights[index]
    for item in items:
        positions[first_variants[item]] = -1
    return CandidateSet(items, summed_scores)


@jit_entry
def _find_likeliest_rows(
    option_codes: NDArray[np.int32],
    cart: NDArray[np.int32],
    items: NDArray[np.int32],
    products: NDArray[np.int32],
    sales: NDArray[np.float32],
    shared_counts: NDArray[np.int32],
) -> NDArray[np.intp]:
    """Apply naive Bayes within each product. `products` and `sales` are [row]; `shared_counts` is [row, cart item].

    P(variant | cart item) is the variant's share of the orders with both, smoothed toward a prior: its share of the
    product's sales, times a factor for each option value that it has in common with the cart item.
    """
    best_rows, is_done, product_count = np.empty(len(items), np.intp), np.zeros(len(items), np.bool_), 0
    rows, shares, priors, scores = (
        np.empty(len(items), np.intp),
        np.zeros(len(items)),
        np.zeros(len(items)),
        np.zeros(len(items)),
    )
    for first_row in range(len(items)):
        if is_done[first_row]:
            continue
        count, total_sales = 0, 0.0
        for row in range(first_row, len(items)):
            if products[row] == products[first_row]:
                rows[count], is_done[row], count, total_sales = row, True, count + 1, total_sales + sales[row]
        for i in range(count):
            shares[i] = sales[rows[i]] + SALES_SMOOTHING * total_sales / count + 1e-9
            scores[i] = np.log(shares[i])
        for column, cart_item in enumerate(cart):
            prior_orders, prior_total = SALES_PRIOR_ORDERS, 0.0
            for i in range(count):
                priors[i] = shares[i]
                for code in option_codes[items[rows[i]]]:
                    for cart_code in option_codes[cart_item]:
                        if code == cart_code and code < 0:
                            priors[i], prior_orders = priors[i] * SIZE_MATCH_FACTOR, SIZE_PRIOR_ORDERS
                        elif code == cart_code and code > 0:
                            priors[i] *= OPTION_MATCH_FACTOR
                prior_total += priors[i]
            for i in range(count):
                order_count = shared_counts[rows[i], column] + prior_orders * priors[i] / prior_total
                scores[i] += np.log(order_count / shares[i])
        best = 0
        for i in range(count):
            if scores[i] > scores[best] + 1e-5:  # the margin makes ties independent of rounding errors
                best = i
        best_rows[product_count], product_count = rows[best], product_count + 1
    return best_rows[:product_count]
