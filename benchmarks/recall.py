"""Recall and speed of a vector index. Needs only numpy and faiss."""

import numpy as np

from benchmarks.report import Row
from benchmarks.timing import measure_time
from index.vector_index import VectorIndex

QUERY_COUNT, K, CART_SIZE = 500, 100, 10
RECALL_COLUMN = f"recall@{K}"


def measure_search(index: VectorIndex, inputs: np.ndarray, outputs: np.ndarray, clock: str = "seconds") -> Row:
    """Search for uniformly sampled items, `CART_SIZE` at a time. A result that ties with the Kth best is a hit."""
    queries = inputs[np.random.default_rng(1).integers(len(inputs), size=QUERY_COUNT)]
    kth_scores = VectorIndex(outputs).search(queries, K)[1][:, -1:]
    with measure_time() as times:
        results = np.vstack([index.search(cart, K)[0] for cart in np.split(queries, QUERY_COUNT // CART_SIZE)])
    scores = np.einsum("qd,qkd->qk", queries, outputs[results])
    recall = float(np.mean((results >= 0) & (scores >= kth_scores - 1e-4)))
    return {"exact": index.is_exact, RECALL_COLUMN: recall, "queries a second": QUERY_COUNT / times[clock]}
