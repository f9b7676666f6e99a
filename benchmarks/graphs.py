"""Synthetic co-purchase graphs of any size. Needs only numpy and numba."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from models.embeddings.alias_table import generate_random_bits
from models.embeddings.config import EmbeddingConfig
from models.embeddings.pruning import PrunedGraph, prune_edges
from streams.aggregates.sliced_graph import count_item_edges

SCATTER_PRIME = 2_654_435_761  # multiplying a rank by it scatters the popular items in memory, as sorting by id does


class SyntheticGraph(NamedTuple):
    """The CSR arrays of a `Graph`: each edge is stored once, at its lower endpoint."""

    row_offsets: np.ndarray
    neighbors: np.ndarray
    weights: np.ndarray


def prune_graph(graph, max_edges_per_item: int = EmbeddingConfig.edges_per_item) -> PrunedGraph:
    """Prune a `SyntheticGraph` or a `Graph` as one slice."""
    edges = graph.row_offsets, graph.neighbors, graph.weights
    _, degrees, popularity = count_item_edges(*edges).T
    return prune_edges([edges], popularity.astype(np.float64), degrees, max_edges_per_item)


def generate_power_law_graph(item_count: int, edge_count: int) -> SyntheticGraph:
    """Generate about `edge_count` distinct edges. The degrees follow a power law with exponent 2.5."""
    row_offsets, neighbors, order_counts = _sample_edges(item_count, edge_count, pow(SCATTER_PRIME, -1, item_count))
    return SyntheticGraph(row_offsets, neighbors, order_counts * np.int64(1 << 18))


def generate_clustered_graph(item_count: int, cluster_size: int, degree: int = 8) -> SyntheticGraph:
    """Item i is in cluster `i // cluster_size`. It starts `degree` edges, a fifth of them to random items."""
    rng = np.random.default_rng(0)
    sources = np.repeat(np.arange(item_count), degree)
    cluster_starts = sources // cluster_size * cluster_size
    targets = (cluster_starts + rng.integers(cluster_size, size=len(sources))).clip(max=item_count - 1)
    targets = np.where(rng.random(len(sources)) < 0.2, rng.integers(item_count, size=len(sources)), targets)
    keys = np.minimum(sources, targets) << 32 | np.maximum(sources, targets)
    keys, order_counts = np.unique(keys[sources != targets], return_counts=True)
    row_offsets = np.searchsorted(keys >> 32, np.arange(item_count + 1))
    return SyntheticGraph(row_offsets, (keys & 0xFFFFFFFF).astype(np.int32), order_counts << 18)


def generate_skewed_orders(item_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each line's order and item, for clusters of 100 items with skewed popularity between and within them.

    There are three orders of four lines per item. A fifth of the lines are from outside their order's cluster.
    """
    rng = np.random.default_rng(0)
    clusters = np.repeat((rng.random(3 * item_count) ** 2 * (item_count // 100)).astype(int), 4)
    clusters = np.where(rng.random(len(clusters)) < 0.2, rng.permutation(clusters), clusters)
    return np.arange(len(clusters)) // 4, clusters * 100 + (rng.random(len(clusters)) ** 3 * 100).astype(int)


@njit(cache=True)
def _sample_edges(item_count, edge_count, inverse_prime):
    capacity = edge_count + edge_count // 5 + item_count  # pages that are never written take no memory
    row_offsets = np.zeros(item_count + 1, np.int64)
    neighbors, order_counts = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
    last_source = np.full(item_count, -1, np.int32)
    counter = end = 0
    for item in range(item_count):
        rank = item * inverse_prime % item_count
        degree = 2 * edge_count * (np.cbrt((rank + 1) / item_count) - np.cbrt(rank / item_count))
        for _ in range(math.floor(degree + generate_random_bits(~item) / 2**60)):
            counter += 1
            bits = generate_random_bits(counter)
            target = int(item_count * (bits / 2**60) ** 3) * SCATTER_PRIME % item_count
            if target > item and last_source[target] != item and end < capacity:
                last_source[target] = item
                neighbors[end], order_counts[end] = target, 256 // (1 + bits % 256)
                end += 1
        row_offsets[item + 1] = end
    return row_offsets, neighbors[:end], order_counts[:end]
