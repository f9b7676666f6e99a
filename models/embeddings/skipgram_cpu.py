"""Skip-gram with negative sampling on the CPU. Threads update the vectors without locks (Hogwild)."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from models.embeddings.parallel import process_blocks
from models.embeddings.plan import NEGATIVE_COUNT, SkipGramPlan
from models.embeddings.walks import generate_samples
from streams.common.jit import prefetch

type Matrix = NDArray[np.float32]

CACHE_LINE_FLOATS = 16


def train_vectors(
    inputs: Matrix,
    outputs: Matrix,
    plan: SkipGramPlan,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> None:
    """Train `inputs` and `outputs`, each [item, dimension], in place. Walks are generated one block at a time."""
    update_vectors = compile_kernel(inputs.shape[1], plan.walk_length)

    def train_block(block: range) -> None:
        update_vectors(
            inputs, outputs, generate_samples(plan, block), plan.pair_weights * plan.get_learning_rate(block)
        )

    process_blocks(train_block, plan.walk_count, report_progress)


@cache
def compile_kernel(dimensions: int, walk_length: int) -> Callable[[Matrix, Matrix, NDArray[np.int32], Matrix], None]:
    """Return the update kernel for one shape. Constant loop bounds let the compiler unroll and vectorize."""
    sample_length = walk_length + NEGATIVE_COUNT

    @njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
    def update_vectors(inputs: Matrix, outputs: Matrix, samples: NDArray[np.int32], pair_rates: Matrix) -> None:
        """Take one gradient step for each row of `samples`. `pair_rates[i, j]` is the step size of pair (i, j)."""
        input_rows = np.empty(walk_length * dimensions, np.float32)
        output_rows = np.empty(sample_length * dimensions, np.float32)
        pairs = np.empty(walk_length * sample_length, np.float32)  # scores, then probabilities, then gradients
        for walk in range(len(samples)):
            next_walk = min(walk + 1, len(samples) - 1)
            for i in range(walk_length):  # gather the vectors
                item = np.uint32(samples[walk, i])
                for d in range(dimensions):
                    input_rows[i * dimensions + d] = inputs[item, d]
            for j in range(sample_length):
                item = np.uint32(samples[walk, j])
                for d in range(dimensions):
                    output_rows[j * dimensions + d] = outputs[item, d]
            for i in range(walk_length):  # score every pair, and prefetch the next walk's vectors
                for j in range(i, sample_length, walk_length):
                    for d in range(0, dimensions + CACHE_LINE_FLOATS - 1, CACHE_LINE_FLOATS):
                        prefetch(outputs, samples[next_walk, j] * dimensions + d)
                for d in range(0, dimensions + CACHE_LINE_FLOATS - 1, CACHE_LINE_FLOATS):
                    prefetch(inputs, samples[next_walk, i] * dimensions + d)
                for j in range(sample_length):
                    score = np.float32(0)
                    for d in range(dimensions):
                        score += input_rows[i * dimensions + d] * output_rows[j * dimensions + d]
                    pairs[i * sample_length + j] = score
            for pair in range(walk_length * sample_length):
                pairs[pair] = _compute_sigmoid(pairs[pair])
            for i in range(walk_length):  # the label is 1 within the walk and 0 for a negative
                for j in range(sample_length):
                    rate = pair_rates[i, j] * np.float32(samples[walk, i] != samples[walk, j])
                    pairs[i * sample_length + j] = rate * (np.float32(j < walk_length) - pairs[i * sample_length + j])
            for i in range(walk_length):  # apply the gradients
                item = np.uint32(samples[walk, i])
                for d in range(dimensions):
                    delta = np.float32(0)
                    for j in range(sample_length):
                        delta += pairs[i * sample_length + j] * output_rows[j * dimensions + d]
                    inputs[item, d] += delta
            for j in range(sample_length):
                item = np.uint32(samples[walk, j])
                for d in range(dimensions):
                    delta = np.float32(0)
                    for i in range(walk_length):
                        delta += pairs[i * sample_length + j] * input_rows[i * dimensions + d]
                    outputs[item, d] += delta

    return update_vectors


@njit(cache=True, fastmath=True, inline="always", error_model="numpy")
def _compute_sigmoid(score: np.float32) -> np.float32:
    """Approximate exp(-score) as (1 - score / 256) ** 256, which vectorizes where a call to `exp` does not."""
    power = np.float32(1) - min(max(score, np.float32(-16)), np.float32(16)) * np.float32(1 / 256)
    for _ in range(8):
        power *= power
    return np.float32(1) / (np.float32(1) + power)
