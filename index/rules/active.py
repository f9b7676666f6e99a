"""The merchandising rules that are in effect at one time, compiled so that a request needs one kernel call."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from index.rules.factors import NO_RULE_FACTORS, RuleFactors, compute_rule_factors, get_bit
from index.rules.matcher import ItemMatcher, fold_label
from streams.common.arrays import ensure_capacity
from streams.common.jit import jit_entry
from streams.schema.rules import MerchandisingRule

MAX_BOOSTED_ITEMS = 50  # that one request adds to its candidates

_RULE_DTYPE = np.dtype(
    [
        ("match_row", np.int32),  # in the matcher
        ("cart_row", np.int32),  # -1 without a cart condition
        ("factor", np.float32),  # 0 for a block, 1 for a pin
        ("is_conditional", np.bool_),  # on the cart or the region
        ("is_pin", np.bool_),
    ],
    align=True,
)
_NO_ITEMS = np.zeros(0, np.int32)

type Int32Array = NDArray[np.int32]


class AppliedRules(NamedTuple):
    """The effect of the rules on one request. It is valid until the engine's next update."""

    factors: RuleFactors
    boosted_items: Int32Array  # distinct; to add to the candidates
    pinned_items: Int32Array  # in order, with all matching variants; they may repeat, and may be blocked


_NO_EFFECT = AppliedRules(NO_RULE_FACTORS, _NO_ITEMS, _NO_ITEMS)


class ActiveRules:
    """Valid from `start_time` until before `end_time`, and until the matcher's rows are renumbered."""

    def __init__(self, rules: Mapping[str, MerchandisingRule], matcher: ItemMatcher, now: float) -> None:
        """`now` and the other times are Unix times. Call `update_items` with every item, and `set_added_items`."""
        self._matcher = matcher
        times = [time.timestamp() for rule in rules.values() for time in (rule.starts_at, rule.ends_at) if time]
        self.start_time = max((time for time in times if time <= now), default=-inf)
        self.end_time = min((time for time in times if time > now), default=inf)

        active = [(rule_id, rule) for rule_id, rule in rules.items() if _is_in_effect(rule, now)]
        active.sort(key=lambda entry: (not _is_conditional(entry[1]), -_get_factor(entry[1])))
        self.by_id = dict(active)  # a rule's position here is its index in all arrays
        self._table = np.array([self._build_record(rule) for _, rule in active], _RULE_DTYPE)
        self._without_region = np.array([not rule.regions for _, rule in active], np.bool_)  # [rule] whether it applies
        self._by_region: dict[str, NDArray[np.bool_]] = {}  # the same for each case-folded region
        for index, (_, rule) in enumerate(active):
            for region in map(fold_label, rule.regions or ()):
                self._by_region.setdefault(region, self._without_region.copy())[index] = True

        self._base_factors = np.zeros(0, np.float32)  # [item] of the unconditional rules
        # [item, rule // 8] whether the item meets the rule's cart condition; by item, so a cart reads few cache lines
        self._cart_masks = np.zeros((0, len(active) // 8 + 1), np.uint8)
        self.set_added_items([[]] * len(active))

    def update_items(self, items: Int32Array) -> None:
        """Follow the matcher's bits for `items`."""
        table, bitsets, item_count = self._table, self._matcher.bitsets, int(items.max(initial=0)) + 1
        self._base_factors = ensure_capacity(self._base_factors, item_count)
        self._cart_masks = ensure_capacity(self._cart_masks, item_count)
        self._base_factors[items], self._cart_masks[items] = 1, 0
        unconditional = table[~table["is_conditional"]]
        rows, factors = unconditional["match_row"].copy(), unconditional["factor"].copy()
        self._base_factors[items] = compute_rule_factors(RuleFactors(self._base_factors, bitsets, rows, factors), items)
        _set_cart_masks(self._cart_masks, table, bitsets, items)

    def set_added_items(self, item_lists: Sequence[list[int]]) -> None:
        """Set, for each rule of `by_id`, the items that it pins or adds to the candidates."""
        self._added_items = np.fromiter(chain.from_iterable(item_lists), np.int32)
        self._added_offsets = np.fromiter(accumulate(map(len, item_lists), initial=0), np.int32)

    def evaluate_rules(self, cart_items: list[int], region: str | None) -> AppliedRules:
        if not self.by_id:
            return _NO_EFFECT
        _, rows, row_factors, boosted_items, pinned_items = self._select_rules(cart_items, region)
        factors = RuleFactors(self._base_factors, self._matcher.bitsets, rows, row_factors)
        return AppliedRules(factors, boosted_items, pinned_items)

    def find_rule_ids(self, cart_items: list[int], region: str | None, items: Int32Array) -> list[str]:
        indices, rule_ids = self._select_rules(cart_items, region)[0], list(self.by_id)
        is_matched = self._matcher.read_bits(self._table["match_row"][indices], items).any(axis=1)
        return sorted(rule_ids[index] for index in indices[is_matched])

    def _select_rules(self, cart_items: list[int], region: str | None) -> tuple[NDArray[Any], ...]:
        is_enabled = self._by_region.get(fold_label(region), self._without_region) if region else self._without_region
        cart = np.array(cart_items, np.int32)
        return _select_rules(self._table, is_enabled, self._cart_masks, cart, self._added_items, self._added_offsets)

    def _build_record(self, rule: MerchandisingRule) -> tuple[int, int, float, bool, bool]:
        rows = self._matcher.rows
        cart_row = rows[rule.cart] if rule.cart else -1
        return rows[rule.match], cart_row, _get_factor(rule), _is_conditional(rule), rule.action == "pin"


def _is_in_effect(rule: MerchandisingRule, now: float) -> bool:
    has_started = rule.starts_at is None or rule.starts_at.timestamp() <= now
    return has_started and (rule.ends_at is None or now < rule.ends_at.timestamp())


def _is_conditional(rule: MerchandisingRule) -> bool:
    return bool(rule.cart or rule.regions)


def _get_factor(rule: MerchandisingRule) -> float:
    return rule.factor or float(rule.action == "pin")


@jit_entry
def _set_cart_masks(
    cart_masks: NDArray[np.uint8], table: NDArray[Any], bitsets: NDArray[np.uint8], items: Int32Array
) -> None:
    for rule in range(len(table)):
        row = table[rule].cart_row
        if row >= 0:
            for item in items:
                if get_bit(bitsets, row, item):
                    cart_masks[item, rule >> 3] |= 1 << (rule & 7)


@jit_entry
def _select_rules(
    table: NDArray[Any],
    is_enabled: NDArray[np.bool_],
    cart_masks: NDArray[np.uint8],
    cart: Int32Array,
    added_items: Int32Array,
    added_offsets: Int32Array,
) -> tuple[Int32Array, Int32Array, NDArray[np.float32], Int32Array, Int32Array]:
    """Select the enabled rules whose cart condition `cart` meets.

    Return their indices, the match rows and factors of the conditional ones, the boosted items and the pinned items.
    """
    cart_mask = np.zeros((1, cart_masks.shape[1]), np.uint8)
    for item in cart:
        for column in range(cart_masks.shape[1]):
            cart_mask[0, column] |= cart_masks[item, column]
    indices, rows = np.empty(len(table), np.int32), np.empty(len(table), np.int32)
    factors = np.empty(len(table), np.float32)
    boosted_items, pinned_items = np.empty(MAX_BOOSTED_ITEMS, np.int32), np.empty(len(added_items), np.int32)
    rule_count = row_count = boosted_count = pinned_count = 0
    for index in range(len(table)):
        rule = table[index]
        if not is_enabled[index] or (rule.cart_row >= 0 and not get_bit(cart_mask, 0, index)):
            continue
        indices[rule_count], rows[row_count], factors[row_count] = index, rule.match_row, rule.factor
        rule_count += 1
        row_count += rule.is_conditional and rule.factor != 1
        for position in range(added_offsets[index], added_offsets[index + 1]):
            item = added_items[position]
            if rule.is_pin:
                pinned_items[pinned_count] = item
                pinned_count += 1
            elif boosted_count < MAX_BOOSTED_ITEMS:
                boosted_items[boosted_count], is_new = item, True
                for earlier in range(boosted_count):
                    is_new &= boosted_items[earlier] != item
                boosted_count += is_new
    return (
        indices[:rule_count],
        rows[:row_count],
        factors[:row_count],
        boosted_items[:boosted_count],
        pinned_items[:pinned_count],
    )
