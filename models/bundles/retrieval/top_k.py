"""Approximate top-k selection without sorting."""

import numpy as np
from numpy.typing import NDArray

from streams.common.jit import jit_entry, jit_helper

# Scores are compared by their float32 bit patterns, in bins of this width. That keeps the exponent and four mantissa
# bits, so two scores in one bin differ by at most 6%.
_BIN_WIDTH = 1 << 19


@jit_entry
def select_top_k(scores: NDArray[np.float32], count: int | np.int64) -> NDArray[np.int32]:
    """Return the ascending indices of the `count` greatest positive `scores`.

    Among the scores in the lowest selected bin, the first indices win. A kernel must pass a constant `count` as
    `np.int64(count)`, or numba compiles another specialization for that literal.
    """
    bits, threshold, step = scores.view(np.int32), 0, 1 << 30
    while step >= _BIN_WIDTH:  # bisect for the lowest selected bin; unlike a histogram, these passes are vectorized
        threshold += step if _count_at_least(bits, threshold + step) >= count else 0
        step //= 2
    threshold = max(threshold, _BIN_WIDTH)
    indices, index_count = np.empty(_count_at_least(bits, threshold) + 1, np.int32), 0
    for index in range(len(bits)):
        indices[np.uint32(index_count)] = index
        index_count += bits[index] >= threshold
    remaining_ties, selected_count = count - _count_at_least(bits, min(threshold + _BIN_WIDTH, 2**31 - 1)), 0
    for position in range(index_count):
        is_tie = bits[indices[position]] < threshold + _BIN_WIDTH
        indices[selected_count] = indices[position]
        selected_count += 1 if remaining_ties > 0 or not is_tie else 0
        remaining_ties -= is_tie
    return indices[:selected_count]


@jit_helper
def _count_at_least(bits: NDArray[np.int32], threshold: int) -> int:
    count, minimum = np.int32(0), np.int32(threshold)  # 32-bit arithmetic doubles the vector lanes
    for index in range(len(bits)):
        count = np.int32(count + (bits[index] >= minimum))
    return int(count)
