"""Batch top-k search by inner product in torch, for training processes, which cannot load FAISS."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from models.embeddings.vectors import Embeddings
from models.embeddings.whitening import whiten_by_scores

MAX_EXACT_SCORES = 1 << 28  # search is exact while queries × items is at most this
BLOCK_SCORES = 1 << 23  # scores in memory at a time
CANDIDATE_FACTOR = 24  # a cluster has this many candidates, times the square root of the item count
DEVIATION_SAMPLE_SIZE = 16  # queries of a cluster that estimate the standard deviation of its scores
UPPER_BOUND_DEVIATIONS = 2.5  # candidates are ranked by their mean score plus this many standard deviations


def search_top_k(
    embeddings: Embeddings, k: int, device: str, query_items: NDArray[np.integer] | None = None
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return the indices and scores of the best complements of `query_items` (default: all items).

    Both are [query, k], best first, padded with -1 and -inf. An item may be among its own results. A large search is
    approximate: the queries are clustered, and each cluster is scored against its own candidates.
    """
    queries = torch.tensor(embeddings.inputs if query_items is None else embeddings.inputs[query_items], device=device)
    outputs = torch.tensor(embeddings.outputs, device=device)
    indices = torch.full((len(queries), k), -1, dtype=torch.int32, device=device)
    scores = torch.full((len(queries), k), -torch.inf, device=device)
    if result_count := min(k, len(outputs)):
        for cluster, candidates in _select_candidates(queries, outputs, result_count):
            candidate_vectors = outputs[candidates].T
            for block in cluster.split(max(BLOCK_SCORES // len(candidates), 1)):
                top = (queries[block] @ candidate_vectors).topk(result_count)
                indices[block, :result_count], scores[block, :result_count] = candidates[top.indices].int(), top.values
    return indices.cpu().numpy(), scores.cpu().numpy()


def _select_candidates(queries: Tensor, outputs: Tensor, k: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the query indices of each cluster, with the indices of the items that may be in their top `k`."""
    candidate_count = max(CANDIDATE_FACTOR * math.isqrt(len(outputs)), 20 * k)
    if len(queries) * len(outputs) <= MAX_EXACT_SCORES or 2 * candidate_count >= len(outputs):
        yield torch.arange(len(queries), device=queries.device), torch.arange(len(outputs), device=queries.device)
        return
    points = whiten_by_scores(queries.cpu().numpy(), (outputs - outputs.mean(dim=0)).cpu().numpy())
    for cluster in _cluster_points(torch.from_numpy(points).to(queries.device)):
        mean = queries[cluster].mean(dim=0)
        sample = queries[cluster[:: math.ceil(len(cluster) / DEVIATION_SAMPLE_SIZE)]]
        scores = torch.vstack([mean, sample - mean]) @ outputs.T  # [1 + sample, item]
        upper_bounds = scores[0] + UPPER_BOUND_DEVIATIONS * scores[1:].square_().mean(dim=0).sqrt()
        yield cluster, upper_bounds.topk(candidate_count, sorted=False).indices


def _cluster_points(points: Tensor) -> list[Tensor]:
    """Fit k-means with √n centroids on a sample of the n `points`. Return the indices in each non-empty cluster."""
    cluster_count = math.isqrt(len(points))
    sample = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[: 40 * cluster_count]]
    centroids = sample[:cluster_count]
    for _ in range(6):
        labels = _assign_clusters(sample, centroids)
        sizes = torch.bincount(labels, minlength=cluster_count)[:, None]
        centroids = torch.where(sizes > 0, torch.zeros_like(centroids).index_add_(0, labels, sample) / sizes, centroids)
    labels = _assign_clusters(points, centroids)
    return [members for members in labels.argsort().split(labels.bincount().tolist()) if len(members)]


def _assign_clusters(points: Tensor, centroids: Tensor) -> Tensor:
    """Return the index of each point's nearest centroid."""
    half_squared_norms = centroids.square().sum(dim=1) / 2
    blocks = points.split(BLOCK_SCORES // len(centroids))
    return torch.cat([(block @ centroids.T - half_squared_norms).argmax(dim=1) for block in blocks])
