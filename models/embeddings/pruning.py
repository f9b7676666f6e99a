"""Prunes the co-purchase graph to each item's strongest edges. On raw counts, every walk would reach a best seller."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from streams.common.jit import PREFETCH_DISTANCE, prefetch

type EdgeArrays = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]  # CSR offsets, neighbors, weights


class PrunedGraph(NamedTuple):
    """Each item's outgoing edges in CSR form, unsorted. An item without edges has a self-loop of weight 0."""

    offsets: NDArray[np.int64]  # [item + 1]
    neighbors: NDArray[np.int32]  # [edge]
    weights: NDArray[np.float32]  # [edge] strength: the original weight × log lift
    popularity: NDArray[np.float64]  # [item] the total weight of the item's edges before pruning


def prune_edges(
    slices: Iterable[EdgeArrays], popularity: NDArray[np.float64], degrees: NDArray[np.integer], max_edges_per_item: int
) -> PrunedGraph:
    """Keep each item's `max_edges_per_item` strongest edges among those whose lift is above 1.

    Together, `slices` hold each undirected edge once, at either endpoint. `degrees` is an upper bound on each item's
    edge count. Arrays are allocated outside the kernels, because numpy requests huge pages and numba does not.
    """
    offsets = np.zeros(len(popularity) + 1, np.int64)
    np.cumsum(degrees.clip(1, max_edges_per_item), out=offsets[1:])
    pruned = PrunedGraph(offsets, np.empty(offsets[-1], np.int32), np.zeros(offsets[-1], np.float32), popularity)
    cursors = offsets[:-1].copy()
    np.invert(cursors, out=cursors, where=degrees > max_edges_per_item)
    for edges in slices:  # passed as a plain tuple, or numba's cache would import the module of the slice's type
        _insert_edges((*edges,), float(popularity.sum()), cursors, max_edges_per_item, pruned)
    _compact_rows(pruned)
    return PrunedGraph(offsets, pruned.neighbors[: offsets[-1]], pruned.weights[: offsets[-1]], popularity)


@njit(cache=True, nogil=True)
def _insert_edges(
    edges: EdgeArrays, total_popularity: float, cursors: NDArray[np.int64], capacity: int, pruned: PrunedGraph
) -> None:
    """Insert each of `edges` with a lift above 1 into the rows of both endpoints.

    A row that cannot overflow is appended to, and its cursor is its next free slot. Any other row is a min-heap of
    `capacity` edges, initially of weight 0, and its cursor is the bitwise complement of its first slot.
    """
    edge_offsets, edge_targets, edge_weights = edges
    _, neighbors, weights, popularity = pruned

    def insert_edge(source: int, target: int, strength: np.float32) -> None:
        slot = cursors[source]
        if slot >= 0:
            neighbors[slot], weights[slot], cursors[source] = target, strength, slot + 1
        elif strength > weights[~slot]:
            root = slot = ~slot
            child, end = root + 1, root + capacity
            while child < end:  # sift down
                child += np.int64(weights[min(child + 1, end - 1)] < weights[child])
                if weights[child] >= strength:
                    break
                neighbors[slot], weights[slot] = neighbors[child], weights[child]
                slot, child = child, 2 * child - root + 1
            neighbors[slot], weights[slot] = target, strength

    for item in range(len(edge_offsets) - 1):
        for edge in range(edge_offsets[item], edge_offsets[item + 1]):
            upcoming_target = edge_targets[min(edge + 2 * PREFETCH_DISTANCE, len(edge_targets) - 1)]
            prefetch(cursors, upcoming_target)
            prefetch(popularity, upcoming_target)
            upcoming_cursor = cursors[edge_targets[min(edge + PREFETCH_DISTANCE, len(edge_targets) - 1)]]
            for heap_offset in (0, capacity // 2, capacity - 1):  # the free slot, or the entire heap
                prefetch(weights, max(upcoming_cursor, ~upcoming_cursor + heap_offset))
                prefetch(neighbors, max(upcoming_cursor, ~upcoming_cursor + heap_offset))
            expected_weight = popularity[item] * popularity[edge_targets[edge]] / total_popularity
            if edge_weights[edge] > expected_weight > 0:
                strength = np.float32(edge_weights[edge] * math.log(edge_weights[edge] / expected_weight))
                insert_edge(item, edge_targets[edge], strength)
                insert_edge(edge_targets[edge], item, strength)


@njit(cache=True, nogil=True)
def _compact_rows(pruned: PrunedGraph) -> None:
    """Remove the unused slots in place, and give each empty row a self-loop."""
    offsets, neighbors, weights, _ = pruned
    old_start = 0
    for item in range(len(offsets) - 1):
        end = offsets[item]
        for edge in range(old_start, offsets[item + 1]):
            if weights[edge]:
                neighbors[end], weights[end], end = neighbors[edge], weights[edge], end + 1
        if end == offsets[item]:
            neighbors[end], weights[end], end = item, 0, end + 1
        old_start, offsets[item + 1] = offsets[item + 1], end
