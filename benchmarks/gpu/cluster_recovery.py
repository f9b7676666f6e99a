"""The task on which embedding methods are compared: recover the clusters planted in a graph."""

import torch

from benchmarks.graphs import generate_clustered_graph, prune_graph
from models.embeddings.pruning import PrunedGraph

CLUSTER_SIZE = 200  # more than the 100 results that the index is asked for
DIMENSIONS = 64
TARGET_PRECISION = 0.9  # methods are timed until they reach it


def build_graph(item_count: int) -> PrunedGraph:
    return prune_graph(generate_clustered_graph(item_count, CLUSTER_SIZE))


def compute_precision(inputs: torch.Tensor, outputs: torch.Tensor) -> float:
    """Return the fraction of an item's top 10 that is in the same cluster, averaged over 500 items."""
    items = torch.linspace(0, len(inputs) - 1, 500, device=inputs.device).long()
    scores = (inputs[items] @ outputs.T).scatter_(1, items[:, None], -torch.inf)
    return (scores.topk(10).indices // CLUSTER_SIZE == items[:, None] // CLUSTER_SIZE).float().mean().item()
