"""Co-occurrence statistics for a release: each item's strongest links, and the lift between categories."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from models.bundles.data.baskets import Baskets
from models.bundles.retrieval.model_arrays import LINK_BACKWARD, LINK_FORWARD, LINK_WALK, LINK_WEIGHTS
from models.bundles.retrieval.top_k import select_top_k
from models.registry.artifact import Model
from streams.common.jit import jit_entry
from streams.common.time import DAY, compute_watermark

LINKS_PER_ITEM = 100
FULLY_LINKED_ITEMS, LINKS_PER_TAIL_ITEM = 200_000, 24  # items below this sales rank get fewer links, to bound memory
MAX_ORDERS_PER_ITEM = 3_000  # only an item's newest orders are read, to bound the cost of a best seller
LINK_HALF_LIFE = 120  # days
LINK_SHRINKAGE = 5.0  # orders, added to the denominator of a conditional probability
MAX_CATEGORIES = 1_500  # only the best-selling categories get lifts


def compute_recency_weights(baskets: Baskets, half_life_days: float) -> NDArray[np.float32]:
    """Return 0.5 ** (age / `half_life_days`) for each order, with its age measured at the baskets' watermark."""
    age_days = np.maximum((compute_watermark(baskets.times) or 0) - baskets.times, 0) / DAY
    return np.asarray(0.5 ** (age_days / half_life_days), np.float32)


def build_incidence_matrix(baskets: Baskets, item_count: int) -> sparse.csr_array:
    """Return the [order, item] matrix that is 1 where the order contains the item."""
    ones = np.ones(len(baskets.items), np.float32)
    return sparse.csr_array((ones, baskets.items, baskets.starts), (len(baskets), item_count))


def compute_item_links(baskets: Baskets, item_ids: pl.Series) -> Model:
    """Return each item's strongest links, in compressed sparse row layout."""
    by_item = build_incidence_matrix(baskets, len(item_ids)).tocsc()
    order_weights = compute_recency_weights(baskets, LINK_HALF_LIFE)
    sales = by_item.T @ order_weights
    link_limits = np.full(len(item_ids), LINKS_PER_ITEM)
    link_limits[np.argsort(-sales)[FULLY_LINKED_ITEMS:]] = LINKS_PER_TAIL_ITEM
    posting_starts, postings = by_item.indptr.astype(np.int64), by_item.indices.astype(np.int32)
    starts, items, weights = _select_links(
        baskets.starts, baskets.items, posting_starts, postings, order_weights, sales, (sales + 1) ** -0.25, link_limits
    )
    return Model(
        {"link_starts": starts, "link_items": items, "link_weights": weights},
        {"linked_items": item_ids.to_frame("item_id")},
    )


def compute_category_lifts(
    baskets: Baskets, category_codes: NDArray[np.int32], category_names: Sequence[str | None]
) -> Model:
    """Return the log lift of each pair of categories. `category_codes`, [item], indexes `category_names`.

    A pair of lines has the weight 1 / order size, so that large orders do not dominate.
    """
    line_categories = category_codes[baskets.items]
    line_counts = np.bincount(line_categories, minlength=1)
    line_counts[0] = 0  # code 0 means no category
    top_codes = np.argsort(-line_counts)[: min(MAX_CATEGORIES, np.count_nonzero(line_counts))]
    shape = (len(baskets), len(category_names))
    counts = sparse.csr_array((np.ones(len(line_categories)), line_categories, baskets.starts), shape)[:, top_codes]
    counts.sum_duplicates()
    observed = (counts.T @ sparse.diags_array(1 / baskets.sizes) @ counts).toarray()
    observed -= np.diag(counts.T @ (1 / baskets.sizes))  # removes each line's pair with itself
    marginals = observed.sum(axis=1)
    expected = np.outer(marginals, marginals) / max(marginals.sum(), 1e-9)
    lifts = np.log((observed + 1) / (expected + 1)).astype(np.float32)
    names = pl.Series("category", [category_names[code] for code in top_codes], pl.String)
    return Model({"category_lifts": lifts}, {"linked_categories": names.to_frame()})


@jit_entry
def _select_links(
    order_starts: NDArray[np.int64],
    line_items: NDArray[np.int32],
    posting_starts: NDArray[np.int64],
    postings: NDArray[np.int32],
    order_weights: NDArray[np.float32],
    sales: NDArray[np.float32],
    popularity_damping: NDArray[np.float32],
    link_limits: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """Return the row offsets, targets and LINK_WEIGHTS of the `link_limits[a]` strongest links from each item a.

    For a link from a to b, forward is P(b | a) and backward is P(a | b). Walk, by which links are selected, sums
    1 / order size over the shared orders and is damped by the popularity of both items.
    """
    item_count, capacity = len(sales), link_limits.sum()  # unwritten pages use no memory
    starts = np.zeros(item_count + 1, np.int64)
    targets, weights = np.empty(capacity, np.int32), np.empty((capacity, len(LINK_WEIGHTS)), np.float32)
    sums = np.zeros((item_count, 2), np.float32)  # of the shared orders' weights, and of weight / order size
    neighbors, scores = np.empty(item_count + 1, np.int32), np.empty(item_count, np.float32)
    for item in range(item_count):
        neighbor_count, sampled_sales, posting_end = 0, 0.0, posting_starts[item + 1]
        for order in postings[max(posting_starts[item], posting_end - MAX_ORDERS_PER_ITEM) : posting_end]:
            weight = max(order_weights[order], np.float32(1e-6))
            sampled_sales += float(weight)
            weight_per_line = weight / (order_starts[order + 1] - order_starts[order])
            for line in range(order_starts[order], order_starts[order + 1]):
                neighbor = np.uint32(line_items[line])
                neighbors[neighbor_count] = neighbor
                neighbor_count += sums[neighbor, 0] == 0
                sums[neighbor, 0] += weight
                sums[neighbor, 1] += weight_per_line
        for i in range(neighbor_count):
            scores[i] = (neighbors[i] != item) * sums[neighbors[i], 1] * popularity_damping[neighbors[i]]
        link = starts[item]
        for i in select_top_k(scores[:neighbor_count], link_limits[item]):
            targets[link] = neighbors[i]
            shared_sales = sums[neighbors[i], 0] * sales[item] / sampled_sales
            weights[link, LINK_FORWARD] = shared_sales / (sales[item] + LINK_SHRINKAGE)
            weights[link, LINK_BACKWARD] = shared_sales / (sales[neighbors[i]] + LINK_SHRINKAGE)
            weights[link, LINK_WALK] = scores[i] * sales[item] / sampled_sales / (sales[item] + 1) ** 0.75
            link += 1
        starts[item + 1] = link
        for i in range(neighbor_count):
            sums[neighbors[i], 0] = sums[neighbors[i], 1] = 0
    return starts, targets[: starts[item_count]], weights[: starts[item_count]]
