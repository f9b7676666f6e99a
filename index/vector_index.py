"""Maximum inner product search over the items' output vectors with FAISS, on the CPU or a GPU."""

import ctypes
import logging
import math
import subprocess
import sys
import threading
from contextlib import nullcontext
from typing import Any

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned
from numpy.typing import NDArray

from models.embeddings.whitening import whiten_by_scores

log = logging.getLogger(__name__)

MAX_EXACT_ITEMS = 10_000  # a catalog up to this size is always searched exactly
TARGET_RECALL, RECALL_K = 0.97, 100  # on the calibration queries, which leaves a margin over 0.95
CALIBRATION_QUERY_COUNT = 256
MAX_SCORED_ITEMS = 70_000  # per query, approximately; bounds the latency at the cost of recall
MAX_GPU_K = 2048  # FAISS's GPU limit on both k and nprobe
GPU_SCRATCH_BYTES = 256 << 20
DRIVER_LIBRARY = "libcuda.so.1"
GPU_PROBE_TIMEOUT_SECONDS = 60
GPU_PROBE_SCRIPT = """
import sys, faiss, numpy
vectors, resources = numpy.eye(8, dtype="float32"), faiss.StandardGpuResources()
resources.setTempMemory(int(sys.argv[2]))
index = faiss.index_cpu_to_gpu(resources, int(sys.argv[1]), faiss.IndexFlatIP(8))
index.add(vectors)
index.search(vectors, 2)
"""


class VectorIndex:
    """A thread-safe index over `outputs`, [item, dimension].

    `inputs` are the items' input vectors, which are the expected queries. With them, a large catalog gets an inverted
    file (IVF) index that is calibrated on them. Without them, search is exact.

    `device` is "auto", "cpu", "cuda" or "cuda:N". If FAISS cannot use it, the index logs why and uses the CPU: a
    server must answer, and it may share its settings with trainers that have a GPU.
    """

    def __init__(
        self, outputs: NDArray[np.float32], inputs: NDArray[np.float32] | None = None, device: str = "cpu"
    ) -> None:
        if inputs is None or len(outputs) <= MAX_EXACT_ITEMS:
            self._index = _build_exact_index(outputs)
        else:
            self._index = _build_calibrated_index(outputs, inputs)
        self.is_exact = isinstance(self._index, faiss.IndexFlat)
        gpu = _select_gpu(device) if len(outputs) else None
        self.device = "cpu" if gpu is None else f"cuda:{gpu}"
        self._lock = nullcontext() if gpu is None else threading.Lock()  # GPU indexes are not thread-safe
        if gpu is not None:
            self._resources = faiss.StandardGpuResources()
            self._resources.setTempMemory(GPU_SCRATCH_BYTES)
            self._index = faiss.index_cpu_to_gpu(self._resources, gpu, self._index)

    def search(self, queries: NDArray[np.float32], k: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Return item indices and scores, each [query, k], best first.

        A query has at most `MAX_GPU_K` results. Missing results have the index -1 and the score -inf.
        """
        indices, scores = np.full((len(queries), k), -1, np.int32), np.full((len(queries), k), -np.inf, np.float32)
        if result_count := min(k, self._index.ntotal, MAX_GPU_K):
            faiss.omp_set_num_threads(1)  # applies to this thread; waking a thread pool costs more than a search
            with self._lock:
                scores[:, :result_count], indices[:, :result_count] = self._index.search(queries, result_count)
            scores[indices < 0] = -np.inf
        return indices, scores


def _select_gpu(device: str) -> int | None:
    """Return the ordinal of the GPU that `device` selects, or None for the CPU."""
    if device == "cpu":
        return None
    gpu = int(device.partition(":")[2] or 0)
    try:
        ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        level = logging.INFO if device == "auto" else logging.WARNING
        log.log(level, 'device is "%s" but vector search runs on the CPU: no NVIDIA driver is installed', device)
        return None
    if failure := _probe_gpu(gpu):
        log.warning('device is "%s" but vector search runs on the CPU: %s', device, failure)
        return None
    return gpu


def _probe_gpu(gpu: int) -> str | None:
    """Run a small search on GPU number `gpu`. Return why it failed, or None if it succeeded.

    The search runs in a subprocess, because FAISS aborts the process on a CUDA error.
    """
    command = [sys.executable, "-P", "-c", GPU_PROBE_SCRIPT, str(gpu), str(GPU_SCRATCH_BYTES)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=GPU_PROBE_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return f"cuda:{gpu} did not answer within {GPU_PROBE_TIMEOUT_SECONDS} seconds"
    reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
    return f"FAISS {faiss.__version__} cannot use cuda:{gpu}: {reason}" if result.returncode else None


def _build_exact_index(vectors: NDArray[np.float32]) -> Any:
    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return index


def _build_calibrated_index(outputs: NDArray[np.float32], inputs: NDArray[np.float32]) -> Any:
    """Build an IVF index, or an exact one if a search would have to probe more than half of the clusters."""
    clusters, centroids = _cluster_items(outputs, inputs)
    max_probe_count = MAX_SCORED_ITEMS * len(centroids) // len(outputs)
    probe_count = min(_calibrate_probe_count(outputs, inputs, clusters, centroids), max_probe_count)
    if probe_count > min(len(centroids) // 2, MAX_GPU_K):
        return _build_exact_index(outputs)
    quantizer = _build_exact_index(centroids)
    index = faiss.IndexIVFFlat(quantizer, outputs.shape[1], len(centroids), faiss.METRIC_INNER_PRODUCT)
    add_preassigned(index, np.ascontiguousarray(outputs), clusters)
    index.nprobe = probe_count
    return index


def _cluster_items(
    outputs: NDArray[np.float32], inputs: NDArray[np.float32]
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return each item's cluster, and each cluster's mean output vector.

    FAISS's own clustering groups vectors by direction and ignores their norm, which dominates these scores.
    """
    points = whiten_by_scores(outputs, inputs)
    kmeans = faiss.Kmeans(points.shape[1], 2 * math.isqrt(len(points)), niter=6, max_points_per_centroid=40)
    kmeans.train(points)
    _, clusters, sizes = np.unique(kmeans.assign(points)[1], return_inverse=True, return_counts=True)
    centroids = np.stack([np.bincount(clusters, column) / sizes for column in outputs.T], axis=1)
    return clusters, centroids.astype(np.float32)


def _calibrate_probe_count(
    outputs: NDArray[np.float32],
    inputs: NDArray[np.float32],
    clusters: NDArray[np.int64],
    centroids: NDArray[np.float32],
) -> int:
    """Return how many clusters reach `TARGET_RECALL`, for queries sampled both uniformly and by popularity."""
    rng = np.random.default_rng(0)
    popularity = np.exp(outputs[:, -1].astype(np.float64) - outputs[:, -1].max())
    probe_count = 0
    for probabilities in (None, popularity / popularity.sum()):
        queries = inputs[rng.choice(len(inputs), CALIBRATION_QUERY_COUNT, p=probabilities)]
        _, top_items = faiss.knn(queries, outputs, RECALL_K, faiss.METRIC_INNER_PRODUCT)
        cluster_ranks = np.argsort(-queries @ centroids.T).argsort()  # [query, cluster] position in the probe order
        top_item_ranks = np.take_along_axis(cluster_ranks, clusters[top_items], axis=1)
        probe_count = max(probe_count, int(np.quantile(top_item_ranks, TARGET_RECALL)) + 1)
    return probe_count
