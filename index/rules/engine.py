"""Evaluates the merchandising rules for each request, and follows changes of the rules, the catalog and the clock."""

from collections.abc import Callable, Iterable
from itertools import compress
from time import time as get_unix_time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog
from index.rules.active import ActiveRules, AppliedRules
from index.rules.best_sellers import BestSellerCache, SalesGetter
from index.rules.matcher import ItemMatcher
from streams.aggregates.rules import RuleUpdates, merge_rules
from streams.common.arrays import ensure_capacity
from streams.schema.rules import MerchandisingRule

_NO_ITEMS = np.zeros(0, np.int32)


class RuleChange(NamedTuple):
    """Which lists for a cart of one item, without a region, the rules may have changed. Items may repeat."""

    as_cart: NDArray[np.int32]  # the lists of these items
    as_offer: NDArray[np.int32]  # the lists that offer one of these items
    affects_all: bool  # whether any other list may have changed too


class RuleEngine:
    """For one thread at a time. Without rules, every method returns at once."""

    def __init__(self, catalog: LiveCatalog, get_sales: SalesGetter, rules: RuleUpdates) -> None:
        self._catalog, self._matcher = catalog, ItemMatcher(catalog)
        self._best_sellers = BestSellerCache(catalog, self._matcher, get_sales)
        self._rules: dict[str, MerchandisingRule] = {}
        self._active = ActiveRules({}, self._matcher, 0)
        self._item_states = np.zeros((0, 2), np.int64)  # [item] see `_read_item_states`
        self._pinned_items: dict[str, list[int]] = {}  # by the id of each active pin
        self._version = 0
        self.on_change: Callable[[RuleChange], None] | None = None
        self.update_rules(rules)

    def evaluate_rules(self, cart_items: list[int], region: str | None) -> AppliedRules:
        """Return the effect of the rules on a request for `cart_items` from `region`."""
        self.follow_schedule()
        return self._active.evaluate_rules(cart_items, region)

    def find_rule_ids(self, cart_items: list[int], region: str | None, items: NDArray[np.int32]) -> list[str]:
        """Return the sorted ids of the rules that apply to a request and match at least one of `items`."""
        self.follow_schedule()
        return self._active.find_rule_ids(cart_items, region, items) if self._active.by_id else []

    def get_version(self) -> int:
        """Return a number that changes whenever a cached list may violate a rule."""
        self.follow_schedule()
        return self._version

    def follow_schedule(self) -> None:
        """Apply the starts and ends of rules that the wall clock has passed."""
        if self._rules and not self._active.start_time <= get_unix_time() < self._active.end_time:
            self._activate_rules()

    def update_rules(self, updates: RuleUpdates) -> None:
        """Add, replace and delete rules. Only new matches are tested against the catalog."""
        rules = merge_rules(self._rules, updates)
        if rules == self._rules:
            return
        if not self._rules:
            self._item_states = self._read_item_states(np.arange(len(self._catalog), dtype=np.int32))
        self._report_rules(rule for rule_id, rule in self._active.by_id.items() if rules.get(rule_id) != rule)
        matches = dict.fromkeys(match for rule in rules.values() for match in (rule.match, rule.cart) if match)
        self._best_sellers.invalidate_matches([match for match in self._matcher.rows if match not in matches])
        self._matcher.set_matches(matches)
        self._rules = rules
        self._activate_rules()

    def update_items(self, items: NDArray[np.int32]) -> None:
        """Follow a change of the catalog rows of `items`, which may be new."""
        if not self._rules:
            return
        old_bits, bits = self._matcher.update_items(items)
        self._item_states = ensure_capacity(self._item_states, len(self._catalog), -1)
        old_states, states = self._item_states[items], self._read_item_states(items)
        self._item_states[items] = states
        is_rematched, has_new_state = old_bits != bits, (old_states != states).any(axis=1)
        if not (is_rematched.any() or has_new_state.any()):  # as after most price changes
            return
        self._active.update_items(items)
        is_outdated = (is_rematched | bits & has_new_state).any(axis=1)
        self._best_sellers.update_items(items, list(compress(self._matcher.rows, is_outdated.tolist())))
        self._refresh_added_items()
        is_known = old_states[:, 0] >= 0  # no cached list offers a new item
        block_rows = [self._matcher.rows[rule.match] for rule in self._active.by_id.values() if rule.action == "block"]
        self._version += bool((is_rematched[block_rows] & is_known).any())
        if self.on_change and len(rematched_items := items[is_rematched.any(axis=0)]):
            self.on_change(RuleChange(rematched_items, rematched_items, affects_all=False))

    def update_sales(self, items: NDArray[np.int32]) -> None:
        """Follow a change in the sales of the products of `items`."""
        if self._rules and self._best_sellers.update_sales(items):
            self._refresh_added_items()

    def reset_sales(self) -> None:
        """Follow a change in the sales of any number of products."""
        self._best_sellers.invalidate_matches()
        self._refresh_added_items()

    def _activate_rules(self) -> None:
        old_rules, self._active = self._active.by_id, ActiveRules(self._rules, self._matcher, get_unix_time())
        rules = self._active.by_id
        self._active.update_items(np.arange(len(self._catalog), dtype=np.int32))
        self._version += 1
        self._report_rules(rule for rule_id, rule in rules.items() if old_rules.get(rule_id) != rule)
        self._report_rules(self._rules[rule_id] for rule_id in old_rules.keys() & self._rules.keys() - rules.keys())
        self._refresh_added_items()

    def _refresh_added_items(self) -> None:
        """Give each active rule the items that it pins or adds to the candidates. Report the pins that changed."""
        rules, old_items = self._active.by_id, self._pinned_items
        added_items = {rule_id: self._get_added_items(rule) for rule_id, rule in rules.items()}
        self._active.set_added_items(list(added_items.values()))
        self._pinned_items = {rule_id: added_items[rule_id] for rule_id, rule in rules.items() if rule.action == "pin"}
        if changed_ids := [key for key, items in self._pinned_items.items() if old_items.get(key, items) != items]:
            self._version += 1
            self._report_rules(rules[rule_id] for rule_id in changed_ids)

    def _get_added_items(self, rule: MerchandisingRule) -> list[int]:
        if rule.action == "pin":
            return self._best_sellers.get_pinned_items(rule.match)
        return self._best_sellers.get_best_sellers(rule.match) if (rule.factor or 0) > 1 else []

    def _report_rules(self, rules: Iterable[MerchandisingRule]) -> None:
        """Tell `on_change` that `rules` now have another effect. The matcher must have their matches."""
        for rule in rules:
            if self.on_change and rule.cart and not rule.regions:
                self.on_change(RuleChange(self._matcher.find_items(rule.cart), _NO_ITEMS, affects_all=False))
            elif self.on_change and not rule.regions:
                self.on_change(RuleChange(_NO_ITEMS, self._matcher.find_items(rule.match), affects_all=True))

    def _read_item_states(self, items: NDArray[np.int32]) -> NDArray[np.int64]:
        """Return [item, 2] what the best sellers depend on besides sales: the exclusion flags and the product."""
        product_ids = self._catalog.variants.product_ids
        product_hashes = np.array([hash(product_ids[item]) for item in items.tolist()], np.int64)
        return np.column_stack([self._catalog.attributes["exclusions"][items], product_hashes])
