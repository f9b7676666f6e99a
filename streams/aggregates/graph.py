"""The weighted co-purchase graph. Edge values are signed integers, so graphs add and cancel exactly.

Importing this module needs only numpy and numba.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from streams.common.encoding import DictionaryArray, IdEncoder, dictionary_encode
from streams.common.jit import jit_entry, jit_helper

if TYPE_CHECKING:
    import polars as pl

WEIGHT_SCALE = 1 << 20  # an order adds WEIGHT_SCALE // (its distinct item count) to the weight of each of its pairs

type _Edges = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int32], NDArray[np.int64]]  # as in Graph


@dataclass(frozen=True)
class Graph:
    """An upper-triangular CSR matrix: each pair is stored once, in the row of its smaller item. Rows are unsorted."""

    items: "pl.Series"  # [item] ids, sorted
    row_offsets: NDArray[np.int64]  # [item + 1] index of each row's first edge
    neighbors: NDArray[np.int32]  # [edge] index into `items`
    order_counts: NDArray[np.int32]  # [edge] orders that contain both items
    weights: NDArray[np.int64]  # [edge]

    @classmethod
    def from_baskets(cls, baskets: "pl.DataFrame", max_items: int) -> Self:
        """Build a graph from rows of `order` (any dtype), `item_id` and optionally `sign`, where -1 retracts an order.

        An item may repeat within an order. Orders with more than `max_items` distinct items add no edges.
        """
        orders = baskets["order"].rank("dense").to_numpy()
        signs = baskets["sign"].to_numpy() if "sign" in baskets.columns else np.ones(1, np.int32)
        return cls.from_lines(orders, dictionary_encode(baskets["item_id"]).sort_values(), signs, max_items)

    @classmethod
    def from_lines(
        cls, orders: NDArray[np.integer], items: DictionaryArray, signs: NDArray[np.integer], max_items: int
    ) -> Self:
        """Like `from_baskets`, from arrays with one element per line. `items.values` must be sorted."""
        keys = np.sort((orders.astype(np.int64) << 31 | items.codes) << 1 | (signs < 0))
        keys = keys[np.diff(keys, prepend=keys[:1] - 1) != 0]
        return cls(items.values, *_count_pairs(keys, len(items.values), max_items))

    def to_table(self) -> "pl.DataFrame":
        """Return sorted rows of `item_a`, `item_b` and `orders`."""
        rows = np.repeat(np.arange(len(self.items), dtype=np.int64), np.diff(self.row_offsets))
        permutation = np.argsort(rows << 32 | self.neighbors)
        return (
            self.items.gather(rows)
            .to_frame("item_a")
            .with_columns(
                item_b=self.items.gather(self.neighbors[permutation]),
                orders=self.order_counts[permutation].astype(np.int64),
            )
        )


def sum_graphs(graphs: Sequence[Graph]) -> Graph:
    """Add `graphs` in memory, and drop the edges that cancel."""
    encoder = IdEncoder()
    codes = _concatenate_arrays([encoder.encode_ids(graph.items) for graph in graphs], np.int32)
    items, row_items = DictionaryArray(encoder.ids.rechunk(), codes).sort_values()
    first_rows = np.cumsum([0, *(len(graph.items) for graph in graphs)])
    row_offsets = np.append(0, _concatenate_arrays([np.diff(graph.row_offsets) for graph in graphs], np.int64).cumsum())
    neighbors = [row_items[first_row:][graph.neighbors] for graph, first_row in zip(graphs, first_rows, strict=False)]
    edges = (
        row_offsets,
        _concatenate_arrays(neighbors, np.int32),
        _concatenate_arrays([graph.order_counts for graph in graphs], np.int32),
        _concatenate_arrays([graph.weights for graph in graphs], np.int64),
    )
    return Graph(items, *_sum_rows(row_items, row_offsets[1:], edges, len(items), row_offsets[-1]))


def _concatenate_arrays(arrays: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return np.concatenate([np.empty(0, dtype), *arrays])


@jit_helper
def _group_indices(keys: NDArray[np.int32], key_count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Counting sort. Return `offsets` and `indices`: key k occurs at `indices[offsets[k]:offsets[k + 1]]`."""
    offsets = np.zeros(key_count + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(key_count):
        offsets[key + 2] += offsets[key + 1]
    indices = np.empty(len(keys), np.int64)
    for index, key in enumerate(keys):
        indices[offsets[key + 1]] = index
        offsets[key + 1] += 1
    return offsets, indices


@jit_entry
def _count_pairs(keys: NDArray[np.int64], item_count: int, max_items: int) -> _Edges:
    """Count the item pairs of each order. `keys` are `order << 32 | item << 1 | is_retracted`, sorted and distinct.

    Each key is treated as a row whose neighbors are the later items of its order.
    """
    items, signs = (keys >> 1 & 0x7FFFFFFF).astype(np.int32), (1 - 2 * (keys & 1)).astype(np.int32)
    row_ends, weights = np.zeros_like(keys), np.empty_like(keys)
    start = pair_count = 0
    while start < len(keys):
        end = start
        while end < len(keys) and keys[end] >> 32 == keys[start] >> 32:
            end += 1
        if end - start <= max_items:
            row_ends[start:end], weights[start:end] = end, signs[start] * (WEIGHT_SCALE // (end - start))
            pair_count += (end - start) * (end - start - 1) // 2
        start = end
    return _sum_rows(items, row_ends, (np.arange(1, len(keys) + 1), items, signs, weights), item_count, pair_count)


@jit_entry
def _sum_rows(
    row_items: NDArray[np.int32], row_ends: NDArray[np.int64], edges: _Edges, item_count: int, edge_count: int
) -> _Edges:
    """Add the rows that belong to the same item, in linear time.

    Row r belongs to `row_items[r]` and spans `edges[0][r]:row_ends[r]`. Rows may overlap, and their lengths sum to
    `edge_count`.
    """
    row_starts, row_neighbors, row_counts, row_weights = edges
    group_offsets, grouped_rows = _group_indices(row_items, item_count)
    offsets, neighbors = np.zeros(item_count + 1, np.int64), np.empty(edge_count, np.int32)
    counts, weights = np.empty(edge_count, np.int32), np.empty(edge_count, np.int64)
    slots = np.full(item_count, -1, np.int64)  # [item] its edge in the output row that is being built
    for item in range(item_count):
        end = output = offsets[item]
        for row in grouped_rows[group_offsets[item] : group_offsets[item + 1]]:
            for edge in range(row_starts[row], row_ends[row]):
                neighbor = row_neighbors[edge]
                if slots[neighbor] < 0:
                    slots[neighbor], neighbors[end], counts[end], weights[end] = end, neighbor, 0, 0
                    end += 1
                counts[slots[neighbor]] += row_counts[edge]
                weights[slots[neighbor]] += row_weights[edge]
        for edge in range(offsets[item], end):
            slots[neighbors[edge]] = -1
            if counts[edge] or weights[edge]:
                neighbors[output], counts[output], weights[output] = neighbors[edge], counts[edge], weights[edge]
                output += 1
        offsets[item + 1] = output
    return offsets, neighbors[: offsets[-1]], counts[: offsets[-1]], weights[: offsets[-1]]
