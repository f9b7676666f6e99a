"""The ranker's input features. Training and serving both call `compute_features`, so they cannot diverge.

Each `_write_*` kernel fills the first rows of `output`, [feature, candidate], with its group of `_FEATURE_GROUPS`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.content import compute_title_similarity
from models.bundles.data.inverted_index import SALES_HALF_LIVES, InvertedIndex
from models.bundles.kernel_math import allocate_aligned, count_set_bits, estimate_log2
from models.bundles.ranking.top_item_features import TOP_ITEM_FEATURES, write_top_item_features
from models.bundles.retrieval.generator import CandidateGenerator, RetrievalResult
from models.bundles.retrieval.model_arrays import LINK_WEIGHTS, ModelArrays
from models.bundles.retrieval.similar_orders import VOTES, SimilarOrders
from models.bundles.retrieval.top_items import PairStatistics
from streams.common.jit import jit_entry, jit_helper, prefetch

# Every release stores these names. Renaming or reordering one disables the rankers of all existing releases.
_FEATURE_GROUPS = (
    (*VOTES, "partners", "plain"),
    (*(f"link_{name}_{aggregate}" for name in LINK_WEIGHTS for aggregate in ("sum", "max")), "links"),
    TOP_ITEM_FEATURES,
    ("vector_mean", "has_vector"),
    (*(f"sales_{days:g}" for days in SALES_HALF_LIVES), "orders", "idle", "age", "price", "discount"),
    (
        *("same_category", "lift_mean", "lift_max", "category_votes", "title_max", "title_mean"),
        *("serial", "same_price", "price_ratio", "twin"),
    ),
    ("cart_size", "cart_orders", "cart_rarest", "certainty", "closest", *(f"all_{name}" for name in VOTES)),
)
FEATURES = tuple(name for group in _FEATURE_GROUPS for name in group)
_VOTES, _LINKS, _TOP_ITEMS, _VECTORS, _SALES, _CONTENT, _QUERY = (FEATURES.index(group[0]) for group in _FEATURE_GROUPS)
_FEATURE_COUNT = len(FEATURES)
_LOG_EPSILON = 1e-3  # added to a fraction before its logarithm is taken


def compute_features(
    generator: CandidateGenerator,
    retrieval: RetrievalResult,
    content_features: NDArray[Any],
    candidates: NDArray[np.int32],
    retrieval_scores: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Return the FEATURES of `candidates`, [feature, candidate].

    `retrieval` must come from `generator`, with no update in between. `content_features` is [item] CONTENT_DTYPE.
    `candidates` is a subset of `retrieval.candidates`, and `retrieval_scores` holds their scores.
    """
    return _compute_feature_matrix(
        generator.order_index.arrays,
        generator.model_arrays,
        generator.top_items.pairs,
        content_features,
        generator.scratch.items,
        retrieval.query_items,
        retrieval.similar_orders,
        candidates,
        retrieval_scores,
        generator.order_index.watermark_day,
        generator.order_index.decay_factors,
        generator.current_order_weights,
    )


@jit_entry
def _compute_feature_matrix(
    index: InvertedIndex,
    model_arrays: ModelArrays,
    pairs: PairStatistics,
    content: NDArray[Any],
    item_columns: NDArray[np.int32],
    query_items: NDArray[np.int32],
    similar_orders: SimilarOrders,
    candidates: NDArray[np.int32],
    retrieval_scores: NDArray[np.float32],
    watermark_day: float,
    decay_factors: NDArray[np.float64],
    order_weights: NDArray[np.float32],
) -> NDArray[np.float32]:
    """`item_columns` is `ScratchBuffers.items`; during the call it maps each candidate to its column."""
    features = allocate_aligned(_FEATURE_COUNT, len(candidates))
    items, sales, model_items = index.items, index.sales, model_arrays.items
    for column, item in enumerate(candidates):
        item_columns[item] = column
        prefetch(items, item)
        prefetch(content, item)
        prefetch(model_items, item)
        prefetch(sales, item * len(SALES_HALF_LIVES))
    _write_vote_features(features[_VOTES:], index.line_items, item_columns, similar_orders, retrieval_scores)
    _write_link_features(features[_LINKS:], model_arrays, item_columns, query_items)
    for item in candidates:
        item_columns[item] = -1
    write_top_item_features(features[_TOP_ITEMS:], pairs, query_items, candidates, order_weights)
    _write_vector_features(features[_VECTORS:], model_arrays, query_items, candidates)
    _write_sales_features(features[_SALES:], items, sales, candidates, watermark_day, decay_factors)
    _write_content_features(
        features[_CONTENT:], items, model_arrays, content, query_items, candidates, retrieval_scores
    )
    _write_query_features(features[_QUERY:], items, query_items, similar_orders)
    return features


@jit_helper
def _write_vote_features(
    output: NDArray[np.float32],
    line_items: NDArray[np.int32],
    item_columns: NDArray[np.int32],
    similar_orders: SimilarOrders,
    retrieval_scores: NDArray[np.float32],
) -> None:
    """Write each candidate's fraction of each vote, the number of query items bought with it, and its score."""
    line_ranges, query_masks, votes, vote_totals, _, _ = similar_orders
    candidate_count = len(retrieval_scores)
    vote_sums, partner_masks = allocate_aligned(candidate_count, len(VOTES)), np.zeros(candidate_count, np.int32)
    matches = np.empty(candidate_count + 1, np.int32)
    for row in range(len(line_ranges)):
        match_count, query_mask, order_votes = 0, query_masks[row], _load_votes(votes, row)
        for line in range(line_ranges[row, 0], line_ranges[row, 1]):
            column = matches[np.uint32(match_count)] = item_columns[np.uint32(line_items[np.uint32(line)])]
            match_count += column >= 0
        for match in range(match_count):
            column = np.uint32(matches[match])
            partner_masks[column] |= query_mask
            for scheme in range(len(VOTES)):
                vote_sums[column, scheme] += order_votes[scheme]
    for scheme in range(len(VOTES)):
        total = vote_totals[scheme] + 1e-30
        for column in range(candidate_count):
            output[scheme, column] = estimate_log2(vote_sums[column, scheme] / total + _LOG_EPSILON)
    for column in range(candidate_count):
        output[len(VOTES), column] = count_set_bits(np.uint64(partner_masks[column]))  # partners
        output[len(VOTES) + 1, column] = estimate_log2(retrieval_scores[column] + 1e-5)  # plain


@jit_helper
def _load_votes(votes: NDArray[np.float32], row: int) -> tuple[np.float32, ...]:
    """Return the eight VOTES in `row` as a tuple, which stays in registers."""
    values = votes[row]
    return values[0], values[1], values[2], values[3], values[4], values[5], values[6], values[7]


@jit_helper
def _write_link_features(
    output: NDArray[np.float32],
    model_arrays: ModelArrays,
    item_columns: NDArray[np.int32],
    query_items: NDArray[np.int32],
) -> None:
    """Write the sum and the maximum of each weight over the links from the query to a candidate, and their number."""
    records, link_items, weights = model_arrays.items, model_arrays.link_items, model_arrays.link_weights
    for item in query_items:
        if item >= len(records):
            continue
        for link in range(records[item].first_link, records[item].first_link + records[item].link_count):
            column = item_columns[link_items[link]] if link_items[link] >= 0 else -1
            if column >= 0:
                output[2 * len(LINK_WEIGHTS), column] += 1
                for kind in range(len(LINK_WEIGHTS)):
                    output[2 * kind, column] += weights[link, kind]
                    output[2 * kind + 1, column] = max(output[2 * kind + 1, column], weights[link, kind])
    for feature in range(2 * len(LINK_WEIGHTS)):
        for column in range(output.shape[1]):
            output[feature, column] = estimate_log2(output[feature, column] + _LOG_EPSILON)


@jit_helper
def _write_vector_features(
    output: NDArray[np.float32],
    model_arrays: ModelArrays,
    query_items: NDArray[np.int32],
    candidates: NDArray[np.int32],
) -> None:
    """Write the mean dot product of the query's input vectors with a candidate's output vector, if it has one.

    The last dimension, popularity, is omitted because the sales features are more current.
    """
    inputs, outputs, records = model_arrays.inputs, model_arrays.outputs, model_arrays.items
    query_vector, vector_count = np.zeros(inputs.shape[1] - 1, np.float32), 0
    for item in query_items:
        if item < len(records) and records[item].vector_row >= 0:
            row, vector_count = records[item].vector_row, vector_count + 1
            for dimension in range(len(query_vector)):
                query_vector[dimension] += inputs[row, dimension]
    for column in range(len(candidates) * (vector_count > 0)):
        upcoming, item = candidates[min(column + 4, len(candidates) - 1)], candidates[column]
        for dimension in range(0, outputs.shape[1] * (upcoming < len(records)), 16):
            prefetch(outputs, records[upcoming].vector_row * outputs.shape[1] + dimension)
        if item < len(records) and records[item].vector_row >= 0:
            row, dot_product = records[item].vector_row, np.float32(0)
            for dimension in range(len(query_vector)):
                dot_product += query_vector[dimension] * outputs[np.uint32(row), dimension]
            output[0, column], output[1, column] = dot_product / vector_count, 1


@jit_helper
def _write_sales_features(
    output: NDArray[np.float32],
    items: NDArray[Any],
    sales: NDArray[np.float64],
    candidates: NDArray[np.int32],
    watermark_day: float,
    decay_factors: NDArray[np.float64],
) -> None:
    """Write each candidate's decayed sales, order count, days since its last and its first sale, and price."""
    offset = len(SALES_HALF_LIVES)
    for column in range(len(candidates)):
        item = items[candidates[column]]
        for row in range(offset):
            output[row, column] = estimate_log2(sales[candidates[column], row] * decay_factors[row] + 0.1)
        output[offset, column] = estimate_log2(item.order_count + 1.0)  # orders
        output[offset + 1, column] = estimate_log2(min(max(watermark_day - item.last_day, 0.0), 365.0) + 1)  # idle
        output[offset + 2, column] = estimate_log2(min(max(watermark_day - item.first_day, 0.0), 120.0) + 1)  # age
        if item.price:
            output[offset + 3, column] = estimate_log2(item.average_price + 1.0)  # price
            output[offset + 4, column] = estimate_log2(min(max(item.price / item.average_price, 0.5), 2.0))  # discount


@jit_helper
def _write_content_features(
    output: NDArray[np.float32],
    items: NDArray[Any],
    model_arrays: ModelArrays,
    content: NDArray[Any],
    query_items: NDArray[np.int32],
    candidates: NDArray[np.int32],
    retrieval_scores: NDArray[np.float32],
) -> None:
    """Write each candidate's similarity to the query items in category, title, serial number and price."""
    category_rows, lifts, query_size = model_arrays.category_rows, model_arrays.category_lifts, max(len(query_items), 1)
    categories, lift_rows = np.empty(len(candidates), np.int32), np.empty(len(query_items), np.int32)
    score_total, price_total = 1e-30, 0.0
    for column in range(len(candidates)):
        categories[column], score_total = content[candidates[column]].category, score_total + retrieval_scores[column]
    for i in range(len(query_items)):
        category, price_total = content[query_items[i]].category, price_total + items[query_items[i]].price
        lift_rows[i] = category_rows[category] if category < len(category_rows) else -1
    for column in range(len(candidates)):
        candidate, price, category = content[candidates[column]], items[candidates[column]].price, categories[column]
        lift_column = category_rows[category] if category < len(category_rows) else -1
        same_category_count = same_price_count = 0
        lift_sum = lift_max = title_sum = title_max = same_price_title_max = category_score = np.float32(0)
        serial_distance = 1e4
        for i in range(len(query_items)):
            query = content[np.uint32(query_items[i])]
            similarity = compute_title_similarity(candidate, query)
            is_same_price = (price > 0) & (price == items[np.uint32(query_items[i])].price)
            same_category_count += (category > 0) & (category == query.category)
            same_price_count += is_same_price
            title_sum, title_max = title_sum + similarity, max(title_max, similarity)
            same_price_title_max = max(same_price_title_max, np.float32(is_same_price) * similarity)
            if lift_rows[i] >= 0 and lift_column >= 0:
                lift = lifts[lift_rows[i], lift_column]
                lift_sum, lift_max = lift_sum + lift, max(lift_max, lift)
            if candidate.serial_number >= 0 and query.serial_number >= 0:
                serial_distance = min(serial_distance, abs(candidate.serial_number - query.serial_number))
        for other in range(len(candidates)):
            category_score += retrieval_scores[other] * np.float32(categories[other] == category)
        output[0, column] = estimate_log2(1.0 + same_category_count)  # same_category
        output[1, column], output[2, column] = lift_sum / query_size, lift_max  # lift_mean, lift_max
        output[3, column] = estimate_log2(category_score / score_total + _LOG_EPSILON)  # category_votes
        output[4, column], output[5, column] = title_max, title_sum / query_size  # title_max, title_mean
        output[6, column] = estimate_log2(1 + serial_distance)  # serial
        output[7, column] = estimate_log2(1.0 + same_price_count)  # same_price
        output[8, column] = estimate_log2(price * query_size / price_total) if price and price_total else 0
        output[9, column] = same_price_title_max  # twin


@jit_helper
def _write_query_features(
    output: NDArray[np.float32], items: NDArray[Any], query_items: NDArray[np.int32], similar_orders: SimilarOrders
) -> None:
    """Write the features that all candidates share. They tell the ranker how reliable each source is."""
    values, vote_totals = np.zeros(len(output), np.float32), similar_orders.vote_totals
    values[0], values[2] = estimate_log2(float(len(query_items))), 30  # cart_size, and an upper bound for cart_rarest
    values[3], values[4] = similar_orders.max_segment_probability, similar_orders.max_overlap  # certainty, closest
    for item in query_items:
        log_orders = estimate_log2(items[item].order_count + 1.0)
        values[1], values[2] = values[1] + log_orders / len(query_items), min(values[2], log_orders)
    for scheme in range(len(VOTES)):
        values[5 + scheme] = estimate_log2(vote_totals[scheme] + 1e-7)
    for feature in range(len(output)):
        for column in range(output.shape[1]):
            output[feature, column] = values[feature]
