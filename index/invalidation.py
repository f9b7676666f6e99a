"""Tracks which items' lists must be recomputed, for a publisher that keeps a copy of each list.

Each item has a circular doubly linked list of the positions at which published lists offer it. When the item changes,
that list is spliced onto the list of stale positions, in constant time however many published lists offer it.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog
from index.schema import DEFAULT_LIMIT
from index.state import ChangedItems
from streams.common.arrays import ensure_capacity
from streams.common.jit import jit_entry, jit_helper

# An item's nodes start at (item + 1) * _NODES_PER_ITEM: the sentinel of its linked list, then its own offer positions.
_NODES_PER_ITEM = 1 + DEFAULT_LIMIT
_STALE_SENTINEL = 0
_NEXT, _PREVIOUS = range(2)


class InvalidationTracker:
    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        # [node, 2] offsets to the next and previous node, so a zeroed node is a list of its own.
        self._links = np.zeros(((len(catalog.attributes) + 1) * _NODES_PER_ITEM, 2), np.int32)
        self._changed_items: set[int] = set()

    def record_changes(self, changed: ChangedItems) -> None:
        """Called after every batch, including each one that adds items."""
        self._links = ensure_capacity(self._links, (len(self._catalog) + 1) * _NODES_PER_ITEM)
        self._changed_items.update(changed.as_cart.tolist())
        _mark_stale(self._links, changed.as_offer)

    def invalidate_products(self, items: NDArray[np.int32]) -> None:
        """Make the lists of `items`, and the lists that offer them, stale. It needs no batch to take effect."""
        _mark_stale(self._links, items)
        _mark_lists_stale(self._links, items)

    def record_published(self, item_id: str, offered_ids: Iterable[str]) -> None:
        """Note that the published list of `item_id` now offers `offered_ids`, and is no longer stale."""
        if (item := self._catalog.get_item(item_id)) is not None:
            _move_positions(self._links, item, np.array(self._catalog.find_items(offered_ids), np.int32))

    def take_changed_ids(self) -> set[str]:
        """Return the items that were ordered or updated, or are related to an updated one, since the last call."""
        changed_items, self._changed_items = self._changed_items, set()
        return {self._catalog.item_ids[item] for item in changed_items}

    def get_stale_id(self) -> str | None:
        """Return an item whose published list offers one that has changed. It stays stale until `record_published`."""
        node = self._links.item(_STALE_SENTINEL, _NEXT)
        return self._catalog.item_ids[node // _NODES_PER_ITEM - 1] if node else None


@jit_entry
def _move_positions(links: NDArray[np.int32], item: int, offered_items: NDArray[np.int32]) -> None:
    """Move each offer position of `item` to the linked list of the item that it now offers."""
    for position in range(DEFAULT_LIMIT):
        node = (item + 1) * _NODES_PER_ITEM + 1 + position
        _remove_node(links, node)
        if position < len(offered_items):
            _splice_lists(links, node, (offered_items[position] + 1) * _NODES_PER_ITEM)


@jit_entry
def _mark_stale(links: NDArray[np.int32], items: NDArray[np.int32]) -> None:
    for item in items:
        sentinel = (item + 1) * _NODES_PER_ITEM
        _splice_lists(links, sentinel, _STALE_SENTINEL)
        _remove_node(links, sentinel)


@jit_entry
def _mark_lists_stale(links: NDArray[np.int32], items: NDArray[np.int32]) -> None:
    """Move the first offer position of each of `items` to the list of stale positions."""
    for item in items:
        node = (item + 1) * _NODES_PER_ITEM + 1
        _remove_node(links, node)
        _splice_lists(links, node, _STALE_SENTINEL)


@jit_helper
def _splice_lists(links: NDArray[np.int32], first: int, sentinel: int) -> None:
    """Append the circular list that starts at node `first` to the list of `sentinel`."""
    last, tail = first + links[first, _PREVIOUS], sentinel + links[sentinel, _PREVIOUS]
    _connect_nodes(links, tail, first)
    _connect_nodes(links, last, sentinel)


@jit_helper
def _remove_node(links: NDArray[np.int32], node: int) -> None:
    _connect_nodes(links, node + links[node, _PREVIOUS], node + links[node, _NEXT])
    _connect_nodes(links, node, node)


@jit_helper
def _connect_nodes(links: NDArray[np.int32], node: int, next_node: int) -> None:
    links[node, _NEXT], links[next_node, _PREVIOUS] = next_node - node, node - next_node
