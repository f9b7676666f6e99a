"""Numbered lists of int64 values, each with one value per order, of which only the newest orders' are retained.

The contents depend on the set of orders, never on their arrival. Orders compare by time, then by the last eight
characters of their ids (so "10" follows "9"), then by a hash of the id.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.common.arrays import ensure_capacity
from streams.common.hash_table import HashTable
from streams.common.jit import jit_entry, jit_helper

NO_VALUE = -1

# The lists are linked, newest node first. Node 0 means none, and its `next` heads the free nodes. Order 0 means none.
_NODE_DTYPE = np.dtype([("value", np.int64), ("order", np.int32), ("list", np.int32), ("next", np.int32)])
# `evicted` is the newest evicted node. A list has the value of every order that is newer than that node's.
_LIST_DTYPE = np.dtype([("head", np.int32), ("length", np.int32), ("evicted", np.int32)])
_ORDER_DTYPE = np.dtype([("time", np.int64), ("id_suffix", np.uint64), ("id_hash", np.uint64)])
_ID_SUFFIX = pl.col("order_id").str.tail(8).str.pad_start(8, "\0").cast(pl.Binary)
_ORDER_FIELDS = {
    "id_suffix": _ID_SUFFIX.bin.reinterpret(dtype=pl.UInt64, endianness="big").fill_null(0),  # null unless ASCII
    "id_hash": pl.col("order_id").hash(),
}


class NewestValues:
    """Each row has one list per column: list number `row * column_count + column`. Values are not negative."""

    def __init__(self, window_sizes: list[int], spare_count: int) -> None:
        """A list yields the median of its newest `window_sizes[column]` values, and retains `spare_count` more."""
        self._window_sizes = np.array(window_sizes)
        self.spare_count = spare_count  # may be increased at any time
        self._lists = np.zeros((0, len(window_sizes)), _LIST_DTYPE)
        self._nodes, self._node_count = np.zeros(1, _NODE_DTYPE), 1
        self._orders, self._order_numbers = np.zeros(1, _ORDER_DTYPE), HashTable()
        self._order_numbers.next_id = 1

    @property
    def byte_count(self) -> int:
        """The memory of the nodes and of the orders. That of an order is never freed."""
        return self._nodes.nbytes + 3 * self._orders.nbytes  # the hash table has about twice the size of `_orders`

    def ensure_row_capacity(self, row_count: int) -> None:
        self._lists = ensure_capacity(self._lists, row_count)

    def find_recent_lines(self, rows: NDArray[np.int32], times: NDArray[np.int64], masks: NDArray[np.uint32]) -> Any:
        """Return a bool per line: whether one of its lists may retain it. `masks` has a bit for each column."""
        return _find_recent_lines(self._lists, self._nodes, self._orders, rows, times, masks)

    def insert_values(self, lines: pl.DataFrame, rows: NDArray[np.int32], values: NDArray[np.int64]) -> None:
        """Insert `values`, [line, column], except NO_VALUE. Of an order's values for one list, the greatest counts.

        `lines` has `order_id` and `time`, and `rows` has the row of each line.
        """
        fields = lines.select("time", **_ORDER_FIELDS)
        orders = self._order_numbers.get_or_assign_ids(fields["id_hash"].to_numpy(writable=True))
        self._orders = ensure_capacity(self._orders, self._order_numbers.next_id)
        for field in fields:
            self._orders[field.name][orders] = field.to_numpy()
        if (capacity := self._node_count + int(np.count_nonzero(values != NO_VALUE))) > len(self._nodes):
            self._nodes.resize(capacity + capacity // 64, refcheck=False)  # without a copy; no view outlives a call
        depths, by_row = self._window_sizes + self.spare_count, np.argsort(rows, kind="stable")  # for cache locality
        self._node_count = _insert_values(
            self._lists,
            self._nodes,
            self._node_count,
            self._orders,
            depths,
            rows[by_row],
            orders[by_row],
            values[by_row],
        )

    def find_nodes(self, order_ids: pl.Series) -> NDArray[np.intp]:
        """Return the nodes of these orders. It scans all nodes, unless every order is new."""
        orders = self._order_numbers.lookup_ids(order_ids.hash().to_numpy(writable=True))
        orders = np.unique(orders[orders > 0])
        return _find_nodes(self._nodes[: self._node_count], orders) if len(orders) else np.empty(0, np.intp)

    def get_rows(self, nodes: NDArray[np.intp]) -> NDArray[np.int32]:
        rows: NDArray[np.int32] = self._nodes["list"][nodes] // len(self._window_sizes)
        return rows

    def remove_nodes(self, nodes: NDArray[np.intp]) -> None:
        """Remove the result of `find_nodes`. The orders may then be inserted again, with any time."""
        # New numbers, because an `evicted` node must keep its order's previous time.
        self._order_numbers.assign_new_ids(self._orders["id_hash"][np.unique(self._nodes["order"][nodes])])
        _remove_nodes(self._lists, self._nodes, nodes)

    def filter_incomplete_rows(self, rows: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return those of `rows` in which removals have left a list too short, so that it needs an evicted value."""
        lists = self._lists[rows]
        incomplete_rows: NDArray[np.int32] = rows[
            ((lists["evicted"] > 0) & (lists["length"] < self._window_sizes)).any(axis=1)
        ]
        return incomplete_rows

    def compute_medians(self, rows: NDArray[np.int32]) -> NDArray[np.int64]:
        """Return [row, column] medians, or NO_VALUE. Of two middle values, the lower one is the median."""
        return _compute_medians(self._lists, self._nodes, self._window_sizes, rows)


@jit_entry
def _find_recent_lines(
    lists: NDArray[Any],
    nodes: NDArray[Any],
    orders: NDArray[Any],
    rows: NDArray[np.int32],
    times: NDArray[np.int64],
    masks: NDArray[np.uint32],
) -> NDArray[np.bool_]:
    is_recent = np.zeros(len(rows), np.bool_)
    for line in range(len(rows)):
        for column in range(lists.shape[1]):
            if masks[line] >> column & 1:
                evicted = lists[rows[line], column].evicted
                if not evicted or times[line] >= orders[nodes[evicted].order].time:
                    is_recent[line] = True
                    break
    return is_recent


@jit_entry
def _insert_values(
    lists: NDArray[Any],
    nodes: NDArray[Any],
    node_count: int,
    orders: NDArray[Any],
    depths: NDArray[np.int64],
    rows: NDArray[np.int32],
    line_orders: NDArray[np.int32],
    values: NDArray[np.int64],
) -> int:
    """Return the new `node_count`. `nodes` has capacity for every value."""
    for line in range(len(rows)):
        order = orders[line_orders[line]]
        for column in range(len(depths)):
            header, value = lists[rows[line], column], values[line, column]
            if value == NO_VALUE or (header.evicted and not _is_newer(order, orders[nodes[header.evicted].order])):
                continue
            previous, following = 0, header.head
            while following and _is_newer(orders[nodes[following].order], order):
                previous, following = following, nodes[following].next
            if following and nodes[following].order == line_orders[line]:
                nodes[following].value = max(nodes[following].value, value)
                continue
            number = nodes[0].next or node_count
            node = nodes[number]
            nodes[0].next, node_count = node.next, max(node_count, number + 1)
            node.value, node.order, node.next = value, line_orders[line], following
            node.list = rows[line] * len(depths) + column
            if previous:
                nodes[previous].next = number
            else:
                header.head = number
            header.length += 1
            if header.length > depths[column] * 3 // 2:  # the slack amortizes the walk to the end of the list
                _truncate_list(header, nodes, depths[column])
    return node_count


@jit_entry
def _find_nodes(nodes: NDArray[Any], sorted_orders: NDArray[np.int32]) -> NDArray[np.intp]:
    is_selected = np.zeros(sorted_orders[-1] + 1, np.bool_)
    for order in sorted_orders:
        is_selected[order] = True
    first_order, last_order = sorted_orders[0], sorted_orders[-1]
    found, count = np.empty(len(nodes), np.intp), 0
    for number in range(len(nodes)):
        order = nodes[number].order
        if first_order <= order <= last_order and is_selected[order]:
            found[count] = number
            count += 1
    return found[:count]


@jit_entry
def _remove_nodes(lists: NDArray[Any], nodes: NDArray[Any], numbers: NDArray[np.intp]) -> None:
    for number in numbers:
        row, column = divmod(nodes[number].list, lists.shape[1])
        header = lists[row, column]
        if number == header.evicted:
            continue
        if number == header.head:
            header.head = nodes[number].next
        else:
            previous = header.head
            while nodes[previous].next != number:
                previous = nodes[previous].next
            nodes[previous].next = nodes[number].next
        _release_node(nodes, number)
        header.length -= 1


@jit_entry
def _compute_medians(
    lists: NDArray[Any], nodes: NDArray[Any], window_sizes: NDArray[np.int64], rows: NDArray[np.int32]
) -> NDArray[np.int64]:
    medians, window = np.empty((len(rows), len(window_sizes)), np.int64), np.empty(window_sizes.sum(), np.int64)
    for index in range(len(rows)):
        for column in range(len(window_sizes)):
            header = lists[rows[index], column]
            number, count = header.head or header.evicted, 0  # an evicted value is the best estimate that remains
            while number and count < window_sizes[column]:
                position = count
                while position and window[position - 1] > nodes[number].value:  # insertion sort
                    window[position] = window[position - 1]
                    position -= 1
                window[position], number, count = nodes[number].value, nodes[number].next, count + 1
            medians[index, column] = window[(count - 1) // 2] if count else NO_VALUE
    return medians


@jit_helper
def _truncate_list(header: Any, nodes: NDArray[Any], length: int) -> None:
    """Evict the nodes after the first `length`, and free all but the newest of them."""
    last = header.head
    for _ in range(length - 1):
        last = nodes[last].next
    if header.evicted:
        _release_node(nodes, header.evicted)
    header.evicted, header.length = nodes[last].next, length
    number = nodes[header.evicted].next
    nodes[last].next = nodes[header.evicted].next = 0
    while number:
        following = nodes[number].next
        _release_node(nodes, number)
        number = following


@jit_helper
def _release_node(nodes: NDArray[Any], number: int) -> None:
    nodes[number].order, nodes[number].next, nodes[0].next = 0, nodes[0].next, number


@jit_helper
def _is_newer(a: Any, b: Any) -> bool:
    """Compare two _ORDER_DTYPE records."""
    if a.time != b.time:
        return bool(a.time > b.time)
    return bool(a.id_suffix > b.id_suffix if a.id_suffix != b.id_suffix else a.id_hash > b.id_hash)
