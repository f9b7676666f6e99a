"""The filter stage: which items a request may be offered, and with what weight."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from index.catalog.attribute_index import AttributeIndex, get_price_buckets
from index.catalog.live_catalog import LiveCatalog, to_money
from index.pipeline.query import Cart
from index.rules.factors import RuleFactors, compute_rule_factors
from index.schema import CartRequest
from index.state import RecommenderState
from models.bundles.retrieval.candidates import CandidateSet
from models.bundles.retrieval.generator import RetrievalResult
from models.bundles.retrieval.top_k import select_top_k
from streams.common.encoding import LabelEncoder
from streams.common.jit import PREFETCH_DISTANCE, jit_entry, jit_helper, prefetch

OVERSHOOT_EXPONENT = 4  # of gap / price
OVERSHOOT_FLOOR = 0.05  # the lowest overshoot weight; chosen with benchmarks/thresholds.py
MIN_PASS_RATE = 0.9  # if this share of the top candidates passes the filter, the others are not examined

_NO_CODES = np.zeros(0, np.int32)
_NO_MAX_PRICE = 1 << 62

type Shortlist = tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.float32]]  # items, retrieval scores, weights


class ItemFilter(NamedTuple):
    """A request's constraints, in a form that kernels take. Codes are sorted, and an empty array allows any."""

    excluded_items: NDArray[np.int32]
    excluded_categories: NDArray[np.int32]
    categories: NDArray[np.int32]
    merchants: NDArray[np.int32]
    tags: NDArray[np.int32]
    min_price: int  # if positive, items of unknown price fail
    max_price: int
    rule_factors: RuleFactors  # they multiply the weights; 0 blocks an item
    gap: int = 0  # if positive, an item's weight falls as its price exceeds it
    overshoot_floor: float = 0.0  # the limit of that weight

    def exclude_products(self, catalog: LiveCatalog, items: NDArray[np.int32]) -> "ItemFilter":
        """Return a filter that also excludes every variant of the products of `items`."""
        return self._replace(excluded_items=np.concatenate([self.excluded_items, catalog.variants.expand_items(items)]))

    def require_gap(self, gap: int) -> "ItemFilter":
        """Return a filter for items that cost at least `gap`, which prefers those that cost little more."""
        return self._replace(min_price=max(self.min_price, gap), gap=gap, overshoot_floor=OVERSHOOT_FLOOR)


def build_item_filter(
    catalog: LiveCatalog, request: CartRequest, cart: Cart, region: str | None, rule_factors: RuleFactors
) -> ItemFilter:
    """Translate the request's filters.

    The cart's products, the items blocked with its items, and those unavailable in `region` are always excluded.
    """
    excluded = cart.items + catalog.find_blocked_items(cart.item_ids)
    if request.exclude:
        excluded += catalog.find_items(request.exclude)
    excluded_items = np.array(excluded, np.int32)
    if catalog.variants.has_products:
        cart_variants = catalog.variants.expand_items(excluded_items[: len(cart.items)])
        excluded_items = np.concatenate([excluded_items, cart_variants])
    if region is not None:
        excluded_items = np.concatenate([excluded_items, catalog.get_unavailable_items(region)])
    excluded_categories = _encode_labels(catalog.categories, request.exclude_categories)
    if request.new_categories_only:
        cart_categories = catalog.attributes["category"][cart.items]
        excluded_categories = np.union1d(excluded_categories, cart_categories[cart_categories > 0])
    needs_price = not (request.min_price is None and request.max_price is None and request.threshold is None)
    return ItemFilter(
        excluded_items,
        excluded_categories,
        _encode_labels(catalog.categories, request.categories),
        _encode_labels(catalog.merchants, request.merchants),
        _encode_labels(catalog.tags, request.tags),
        max(to_money(request.min_price or 0), 1) if needs_price else 0,
        _NO_MAX_PRICE if request.max_price is None else to_money(request.max_price),
        rule_factors,
    )


def add_candidates(state: RecommenderState, retrieval: RetrievalResult, items: NDArray[np.int32]) -> RetrievalResult:
    """Append those of the distinct `items` that are not candidates yet, with the lowest positive retrieval score."""
    if not len(items):
        return retrieval
    return retrieval._replace(candidates=_append_candidates(state.generator.scratch.items, retrieval.candidates, items))


def compute_filter_weights(
    state: RecommenderState, item_filter: ItemFilter, items: NDArray[np.int32]
) -> NDArray[np.float32]:
    """Return 0 for each of `items` that may not be offered, and the factor for its score otherwise."""
    catalog = state.catalog
    return _compute_weights(catalog.attributes, catalog.tag_codes, state.generator.scratch.items, item_filter, items)


def select_shortlist(
    state: RecommenderState, candidates: CandidateSet, item_filter: ItemFilter, size: int, limit: int
) -> Shortlist:
    """Return the best `max(size, limit)` candidates that pass the filter, by retrieval score times weight.

    If a boost raises a weight above 1, the returned weights are scaled so that the greatest is 1.
    """
    catalog, scratch, size = state.catalog, state.generator.scratch.items, max(size, limit)
    min_size = max(int(MIN_PASS_RATE * size), limit)
    return _select_shortlist(catalog.attributes, catalog.tag_codes, scratch, item_filter, candidates, size, min_size)


def find_indexed_items(index: AttributeIndex, item_filter: ItemFilter, depth: int) -> tuple[NDArray[np.int32], bool]:
    """Return the first `depth` items of each posting list of the most selective constraint, and all unindexed items.

    They may repeat, and may fail the other constraints. The flag says whether they include every item that passes.
    """
    first_bucket, last_bucket = get_price_buckets(np.array([item_filter.min_price, item_filter.max_price]))
    label_constraints = (
        (index.by_category, item_filter.categories),
        (index.by_merchant, item_filter.merchants),
        (index.by_tag, item_filter.tags),
    )
    constraints = [(index.by_price_bucket, np.arange(first_bucket, last_bucket + 1))]
    constraints += [(postings, codes) for postings, codes in label_constraints if len(codes)]
    postings, codes = min(constraints, key=lambda constraint: constraint[0].count_postings(constraint[1]).sum())
    is_exhaustive = bool(postings.count_postings(codes).max(initial=0) <= depth)
    return np.concatenate([postings.get_top_postings(codes, depth), index.unindexed_items]), is_exhaustive


@jit_helper
def compute_overshoot_weight(price: int, gap: int, floor: float) -> float:
    """Return 1 if `price` is at most `gap` or `gap` is 0. Above `gap` the weight falls toward `floor`."""
    return floor + (1 - floor) * (gap / price) ** OVERSHOOT_EXPONENT if 0 < gap < price else 1.0


def _encode_labels(encoder: LabelEncoder, labels: Sequence[str | int] | None) -> NDArray[np.int32]:
    """Return the sorted codes of `labels`. An unknown label gets a code that no item has."""
    if not labels:
        return _NO_CODES
    return np.array(sorted({encoder.codes.get(str(label), len(encoder.labels)) for label in labels}), np.int32)


@jit_entry
def _append_candidates(
    scratch: NDArray[np.int32], candidates: CandidateSet, new_items: NDArray[np.int32]
) -> CandidateSet:
    """See `add_candidates`. `scratch` is [item], all -1 before and after the call."""
    old_items, old_scores = candidates
    count, min_score = len(old_items), np.float32(1)
    items, scores = np.empty(count + len(new_items), np.int32), np.empty(count + len(new_items), np.float32)
    for index in range(count):
        items[index], scores[index] = old_items[index], old_scores[index]
    for index in range(count):
        if 0 < old_scores[index] < min_score:
            min_score = old_scores[index]
    for item in new_items:
        scratch[item] = 0
    for index in range(count):
        if scratch[np.uint32(old_items[index])] == 0:
            scratch[np.uint32(old_items[index])] = -1
    for item in new_items:
        items[count], scores[count] = item, min_score
        count += scratch[item] == 0
        scratch[item] = -1
    return CandidateSet(items[:count], scores[:count])


@jit_entry
def _select_shortlist(
    attributes: NDArray[Any],
    tag_codes: NDArray[np.int32],
    scratch: NDArray[np.int32],
    item_filter: ItemFilter,
    candidates: CandidateSet,
    size: int,
    min_size: int,
) -> Shortlist:
    """Filter the top `size` candidates by score times rule factor, or all if fewer than `min_size` pass or with a gap.

    The loops replace array indexing, which takes numba much longer to compile.
    """
    all_items, all_scores = candidates
    priorities = all_scores
    if len(item_filter.rule_factors.base) and not item_filter.gap:
        priorities = compute_rule_factors(item_filter.rule_factors, all_items)
        for index in range(len(all_items)):
            priorities[index] *= all_scores[index]
    for depth in (len(all_items) if item_filter.gap else size, len(all_items)):
        top = select_top_k(priorities, depth)
        items, scores = np.empty(len(top), np.int32), np.zeros(len(top), np.float32)
        for index in range(len(top)):
            items[index] = all_items[top[index]]
        weights = _compute_weights(attributes, tag_codes, scratch, item_filter, items)
        for index in range(len(top)):
            scores[index] = all_scores[top[index]] * weights[index]
        selected = select_top_k(scores, size)
        if len(selected) >= min_size or depth >= len(all_items):
            break
    max_weight = np.float32(1)
    for source in selected:
        max_weight = max(max_weight, weights[source])
    for index, source in enumerate(selected):  # in place, because `selected` ascends
        items[index], scores[index] = items[source], all_scores[top[source]]
        weights[index] = weights[source] / max_weight
    return items[: len(selected)], scores[: len(selected)], weights[: len(selected)]


@jit_entry
def _compute_weights(
    attributes: NDArray[Any],
    tag_codes: NDArray[np.int32],
    scratch: NDArray[np.int32],
    item_filter: ItemFilter,
    items: NDArray[np.int32],
) -> NDArray[np.float32]:
    """See `compute_filter_weights`. `scratch` is [item], all -1 before and after the call."""
    excluded_items, excluded_categories, categories, merchants, tags, min_price, max_price = item_filter[:7]
    gap, overshoot_floor = item_filter.gap, item_filter.overshoot_floor
    for excluded_item in excluded_items:
        scratch[excluded_item] = 0
    weights = np.zeros(len(items), np.float32)
    for index in range(len(items)):
        prefetch(attributes, items[min(index + PREFETCH_DISTANCE, len(items) - 1)])
        item = np.uint32(items[index])
        record = attributes[item]
        passes = (scratch[item] < 0) & (record.exclusions == 0)
        passes &= (record.price >= min_price) & (record.price <= max_price)
        if len(categories):
            passes &= _contains_code(categories, record.category)
        if len(excluded_categories):
            passes &= not _contains_code(excluded_categories, record.category)
        if len(merchants):
            passes &= _contains_code(merchants, record.merchant)
        if len(tags) and passes:
            passes = False
            for tag in range(record.first_tag, record.first_tag + record.tag_count):
                passes |= _contains_code(tags, tag_codes[tag])
        if passes:
            weights[index] = compute_overshoot_weight(record.price, gap, overshoot_floor)
    if len(item_filter.rule_factors.base):
        for index, factor in enumerate(compute_rule_factors(item_filter.rule_factors, items)):
            weights[index] *= factor
    for excluded_item in excluded_items:
        scratch[excluded_item] = -1
    return weights


@jit_helper
def _contains_code(codes: NDArray[np.int32], code: int) -> bool:
    """Branchless binary search. `codes` is sorted and not empty."""
    start, size = 0, len(codes)
    while size > 1:
        start += size // 2 * (codes[start + size // 2] <= code)
        size -= size // 2
    return bool(codes[start] == code)
