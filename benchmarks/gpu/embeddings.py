"""Walks and skip-gram: the Triton kernel against the numba kernel and PyTorch Geometric."""

from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.gpu import geometric
from benchmarks.gpu.cluster_recovery import DIMENSIONS, TARGET_PRECISION, compute_precision
from benchmarks.gpu.synchronization import time_call
from benchmarks.report import Row
from models.embeddings import skipgram_cpu
from models.embeddings.config import EmbeddingConfig
from models.embeddings.plan import VectorPair, append_popularity, build_plan, initialize_vectors
from models.embeddings.pruning import PrunedGraph

WALKS_PER_ITEM = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32)  # in successive runs
REPEAT_COUNT = 3  # of the run that reaches the target precision


def compare_methods(graph: PrunedGraph, device: str) -> tuple[list[Row], VectorPair]:
    """Return a row for each method, and the vectors that cobuy trained on `device`."""
    kernels = {"cobuy, numba on cpu": skipgram_cpu.train_vectors}
    if device != "cpu":
        from models.embeddings import skipgram_gpu

        kernels = {f"cobuy, GPU kernel on {device}": partial(skipgram_gpu.train_vectors, device=device)} | kernels
    rows, vectors = zip(*(_measure_kernel(*kernel, graph, device) for kernel in kernels.items()), strict=True)
    return [*rows, geometric.measure_node2vec(graph, device)], append_popularity(*vectors[0], graph.popularity)


def _measure_kernel(name: str, train: Callable[..., None], graph: PrunedGraph, device: str) -> tuple[Row, VectorPair]:
    """Time the fewest walks that reach the target precision, including the copies to and from the device."""
    initialize = partial(initialize_vectors, len(graph.popularity), DIMENSIONS, seed=0)
    for walks_per_item in WALKS_PER_ITEM:
        plan, vectors = build_plan(graph, EmbeddingConfig(walks_per_item=walks_per_item), seed=0), initialize()
        train(*vectors, plan)
        precision = compute_precision(*(torch.from_numpy(matrix).to(device) for matrix in vectors))
        if precision >= TARGET_PRECISION:
            break
    durations = [time_call(partial(train, *initialize(), plan), device) for _ in range(REPEAT_COUNT)]
    pair_count = plan.walk_count * plan.walk_length * (plan.walk_length - 1)  # positive pairs only
    return {
        "method": name,
        "seconds": median(durations),
        "range": f"{min(durations):.3g} to {max(durations):.3g}",
        "walks per item": walks_per_item,
        "precision": precision,
        "correct": precision >= TARGET_PRECISION,
        "pair updates a second": pair_count / median(durations),
    }, vectors
