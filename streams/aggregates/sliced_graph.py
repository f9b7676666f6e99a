"""Sums more graphs than fit in memory, one slice of rows at a time. Each slice loads all the graphs again."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streams.aggregates.graph import Graph
from streams.common.arrays import ensure_capacity
from streams.common.encoding import IdEncoder
from streams.common.jit import jit_entry
from streams.common.parallel import map_prefetched

if TYPE_CHECKING:
    import polars as pl

MAX_SLICE_EDGES = 500_000_000  # before duplicate edges are summed; 12 bytes each
MAX_SLICES = 8  # beyond this count slices grow instead, so that the total time stays linear

ROW_LENGTH, DEGREE, WEIGHT = range(3)  # the columns of `count_item_edges`


class GraphSlice(NamedTuple):
    """The CSR arrays of a Graph over all items, in which the rows outside the slice are empty."""

    row_offsets: NDArray[np.int64]
    neighbors: NDArray[np.int32]
    values: NDArray[Any]  # order counts or weights


class SlicedGraph:
    def __init__(self, loaders: Sequence[Callable[[], Graph]]) -> None:
        """Each of `loaders` must return the same graph on every call, from any thread."""

        def load_statistics(load: Callable[[], Graph]) -> tuple["pl.Series", NDArray[np.int64]]:
            graph = load()
            return graph.items, count_item_edges(graph.row_offsets, graph.neighbors, graph.weights)

        encoder, statistics, graph_codes = IdEncoder(), np.zeros((0, 3), np.int64), []
        for item_ids, graph_statistics in map_prefetched(load_statistics, loaders):
            graph_codes.append(encoder.encode_ids(item_ids))
            statistics = ensure_capacity(statistics, len(encoder.ids))
            _add_rows_at(statistics, graph_codes[-1], graph_statistics)
        permutation = encoder.ids.arg_sort().to_numpy()
        ranks = permutation.argsort().astype(np.int32)
        self.items = encoder.ids.gather(permutation)  # [item] ids, sorted
        self.popularity = statistics[permutation, WEIGHT].astype(np.float64)  # [item] total weight of its edges
        self.degrees = statistics[permutation, DEGREE]  # [item] an upper bound on its edge count
        self._row_offsets = np.append(0, statistics[permutation, ROW_LENGTH].cumsum())
        # Each loader with the index in `items` of each of its graph's items. Popping frees the codes one by one.
        self._sources = [(load, ranks[graph_codes.pop()]) for load in reversed(loaders)]

    @classmethod
    def from_graph(cls, graph: Graph) -> Self:
        return cls([lambda: graph])

    def iter_slices(self, column: Literal["order_counts", "weights"]) -> Iterator[GraphSlice]:
        """Yield the slices in row order, without the edges that cancel. Each overwrites the previous one's arrays."""
        offsets, edge_count = self._row_offsets, int(self._row_offsets[-1])
        slice_count = min(math.ceil(edge_count / MAX_SLICE_EDGES), MAX_SLICES) or 1
        boundaries = np.searchsorted(offsets, np.arange(slice_count + 1) * edge_count // slice_count)
        capacity = int(np.diff(offsets[boundaries]).max())
        neighbors = np.empty(capacity, np.int32)
        values = np.empty(capacity, np.int32 if column == "order_counts" else np.int64)
        for start, end in pairwise(boundaries):
            target = GraphSlice(offsets.clip(offsets[start], offsets[end]) - offsets[start], neighbors, values)
            write_offsets = target.row_offsets.copy()
            for graph, item_indices in map_prefetched(lambda source: (source[0](), source[1]), self._sources):
                source = GraphSlice(graph.row_offsets, graph.neighbors, getattr(graph, column))
                start_row, end_row = np.searchsorted(item_indices, [start, end])
                _copy_rows(source, item_indices, start_row, end_row, target, write_offsets)
            length = _sum_duplicate_edges(target)
            yield GraphSlice(target.row_offsets, neighbors[:length], values[:length])

    def iter_tables(self, row_count: int) -> Iterator["pl.DataFrame"]:
        """Yield the rows of `Graph.to_table`, about `row_count` at a time. At least one table is yielded."""
        for offsets, neighbors, order_counts in self.iter_slices("order_counts"):
            boundaries = np.searchsorted(offsets, np.arange(row_count, offsets[-1], row_count))
            for start, end in pairwise([0, *offsets[boundaries], offsets[-1]]):
                edges = neighbors[start:end], order_counts[start:end], np.empty(0, np.int64)
                yield Graph(self.items, offsets.clip(start, end) - start, *edges).to_table()


@jit_entry
def count_item_edges(
    row_offsets: NDArray[np.int64], neighbors: NDArray[np.int32], weights: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return [item, 3]: the length of the item's row, its degree, and the total weight of its edges."""
    statistics = np.zeros((len(row_offsets) - 1, 3), np.int64)
    for item in range(len(statistics)):
        row_weight = 0
        for edge in range(row_offsets[item], row_offsets[item + 1]):
            row_weight += weights[edge]
            statistics[neighbors[edge], DEGREE] += 1
            statistics[neighbors[edge], WEIGHT] += weights[edge]
        statistics[item, ROW_LENGTH] = row_offsets[item + 1] - row_offsets[item]
        statistics[item, DEGREE] += statistics[item, ROW_LENGTH]
        statistics[item, WEIGHT] += row_weight
    return statistics


@jit_entry
def _add_rows_at(target: NDArray[np.int64], target_rows: NDArray[np.int32], source: NDArray[np.int64]) -> None:
    """`target[target_rows] += source`, without temporary arrays or the GIL."""
    for row, target_row in enumerate(target_rows):
        for column in range(source.shape[1]):
            target[target_row, column] += source[row, column]


@jit_entry
def _copy_rows(
    source: GraphSlice,
    item_indices: NDArray[np.int32],
    start_row: int,
    end_row: int,
    target: GraphSlice,
    write_offsets: NDArray[np.int64],
) -> None:
    """Append rows `start_row:end_row` of `source` to `target`. `item_indices` maps source items to target items."""
    (source_offsets, source_neighbors, source_values), (_, neighbors, values) = source, target
    for row in range(start_row, end_row):
        offset = write_offsets[item_indices[row]]
        for edge in range(source_offsets[row], source_offsets[row + 1]):
            neighbors[offset], values[offset] = item_indices[source_neighbors[edge]], source_values[edge]
            offset += 1
        write_offsets[item_indices[row]] = offset


@jit_entry
def _sum_duplicate_edges(graph_slice: GraphSlice) -> int:
    """Combine the edges of each row that have the same neighbor, in place. Return the number of remaining edges."""
    offsets, neighbors, values = graph_slice
    sums, start = np.zeros(len(offsets), values.dtype), 0
    for item in range(len(offsets) - 1):
        for edge in range(start, offsets[item + 1]):
            sums[neighbors[edge]] += values[edge]
        output = offsets[item]
        for edge in range(start, offsets[item + 1]):
            neighbor = neighbors[edge]
            neighbors[output], values[output] = neighbor, sums[neighbor]
            output += sums[neighbor] != 0
            sums[neighbor] = 0
        start, offsets[item + 1] = offsets[item + 1], output
    return int(offsets[-1])
