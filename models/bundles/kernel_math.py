"""Arithmetic and allocation for the bundle kernels.

Two conventions hold in all of these kernels. Arrays are taken out of their tuples before a loop, because each access
inside it would update a reference count. Indices are cast to `np.uint32`, which removes numba's negative-index check.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streams.common.jit import jit_helper


@jit_helper
def allocate_aligned(row_count: int, column_count: int) -> NDArray[np.float32]:
    """Return a zero matrix aligned to a 64-byte cache line.

    numba aligns to 32 bytes, and a vector load that spans two cache lines takes twice as long.
    """
    buffer = np.zeros(row_count * column_count + 16, np.float32)
    offset = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[offset : offset + row_count * column_count].reshape((row_count, column_count))


@jit_helper
def estimate_log2(value: Any) -> Any:
    """Return a piecewise linear approximation of log2(`value`), read from the float32 bit pattern.

    It is at most 0.09 too low, which suffices for a network input, and costs a tenth of `np.log2`.
    """
    return np.float32(np.float32(value).view(np.int32)) * np.float32(2.0**-23) - np.float32(127)


@jit_helper
def count_set_bits(bits: np.uint64) -> int:
    """Return the population count of `bits`. LLVM compiles the loop to one instruction."""
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count
