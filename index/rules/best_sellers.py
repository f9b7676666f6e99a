"""The best-selling products of each `ItemMatch`: a boost adds them to the candidates, and a pin offers them first."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog
from index.rules.matcher import ItemMatcher, fold_label
from streams.schema.rules import ItemMatch

PRODUCTS_PER_RULE = 10

_TIE_TOLERANCE = 1e-6  # relative; sales are compared as float32

type SalesGetter = Callable[[NDArray[np.int32]], NDArray[np.float64]]  # items -> the recent sales of their products


class BestSellerCache:
    """Each entry is computed at its first use, and is dropped when an update may have changed it."""

    def __init__(self, catalog: LiveCatalog, matcher: ItemMatcher, get_sales: SalesGetter) -> None:
        self._catalog, self._matcher, self._get_sales = catalog, matcher, get_sales
        self._entries: dict[ItemMatch, list[int]] = {}
        self._pinned_items: dict[ItemMatch, list[int]] = {}  # derived from the entry of the same match

    def get_best_sellers(self, match: ItemMatch) -> list[int]:
        """Return one item of each of the best PRODUCTS_PER_RULE products that have an offerable item in `match`."""
        if (entry := self._entries.get(match)) is None:
            catalog, items = self._catalog, self._select_offerable(self._matcher.find_items(match))
            products, sales = catalog.variants.first_variants[items], self._get_sales(items)
            rows = _find_top_rows(products, sales)
            items = items[rows[catalog.sort_items(items[rows], sales[rows])]]
            items = items[catalog.variants.find_distinct_rows(items)[:PRODUCTS_PER_RULE]]
            entry = self._entries[match] = items[np.argsort(catalog.sort_keys[items])].tolist()
        return entry

    def get_pinned_items(self, match: ItemMatch) -> list[int]:
        """Return the matching variants of `get_best_sellers`, in the order in which `match` lists items or products."""
        if (pinned := self._pinned_items.get(match)) is None:
            catalog, rows = self._catalog, np.array([self._matcher.rows[match]], np.int32)
            items = catalog.variants.expand_items(np.array(self.get_best_sellers(match), np.int32))
            items = self._select_offerable(items[self._matcher.read_bits(rows, items)[0]])
            ranks = {fold_label(label): rank for rank, label in enumerate(match.items or match.products or ())}

            def get_sort_key(item: int) -> tuple[int, str, str]:
                item_id, product_id = catalog.item_ids[item], catalog.variants.product_ids[item]
                return ranks.get(fold_label(item_id if match.items else product_id or ""), 0), product_id or "", item_id

            pinned = self._pinned_items[match] = sorted(items.tolist(), key=get_sort_key)
        return pinned

    def invalidate_matches(self, matches: list[ItemMatch] | None = None) -> None:
        """Drop the entries of `matches`, or else all."""
        for match in list(self._entries) if matches is None else matches:
            self._entries.pop(match, None)
            self._pinned_items.pop(match, None)

    def update_items(self, items: NDArray[np.int32], matches: list[ItemMatch]) -> None:
        """Drop each entry that `items` may have entered or left. They changed for `matches`, or changed product."""
        variants = set(self._catalog.variants.expand_items(items).tolist())
        entries = ((match, self._entries.get(match, [])) for match in matches)
        self.invalidate_matches(
            [match for match, entry in entries if len(entry) < PRODUCTS_PER_RULE or not variants.isdisjoint(entry)]
        )
        self.update_sales(items)

    def update_sales(self, items: NDArray[np.int32]) -> bool:
        """Drop each entry that a product of `items` may have entered or left. Return whether there was one."""
        full_entries = {match: entry for match, entry in self._entries.items() if len(entry) == PRODUCTS_PER_RULE}
        if not full_entries:
            return False
        matches, entries = list(full_entries), np.array(list(full_entries.values()), np.int32)
        variants, rows = self._catalog.variants, np.array([self._matcher.rows[match] for match in matches], np.int32)
        items = self._select_offerable(variants.expand_items(items))
        positions, indices = np.nonzero(self._matcher.read_bits(rows, items))
        min_sales = self._get_sales(entries.ravel()).reshape(entries.shape).min(axis=1)[positions]
        sales, products = self._get_sales(items[indices]), variants.first_variants[items[indices]]
        is_member = (variants.first_variants[entries[positions]] == products[:, None]).any(axis=1)
        may_leave, may_enter = sales <= min_sales * (1 + _TIE_TOLERANCE), sales >= min_sales * (1 - _TIE_TOLERANCE)
        outdated = set(positions[np.where(is_member, may_leave, may_enter)].tolist())
        self.invalidate_matches([matches[position] for position in outdated])
        return bool(outdated)

    def _select_offerable(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        offerable_items: NDArray[np.int32] = items[self._catalog.attributes["exclusions"][items] == 0]
        return offerable_items


def _find_top_rows(products: NDArray[np.int32], sales: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return rows that include the best PRODUCTS_PER_RULE of `products` and their ties, without sorting them all."""
    depth = 8 * PRODUCTS_PER_RULE
    while depth < len(sales):
        rows = np.flatnonzero(sales >= np.partition(sales, -depth)[-depth] * (1 - _TIE_TOLERANCE))
        if len(np.unique(products[rows])) >= PRODUCTS_PER_RULE:
            return rows
        depth *= 8
    return np.arange(len(sales))
