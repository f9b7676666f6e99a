"""Weighted sampling in constant time, by Walker's alias method."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from models.embeddings.parallel import process_blocks
from streams.common.jit import PREFETCH_DISTANCE, prefetch

RESOLUTION = 1 << 30  # the range of a uniform random integer; 60 random bits give one for the slot and one for its item
SPLITMIX_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


class AliasTable(NamedTuple):
    """One discrete distribution over items in each row.

    To sample a row, select one of its slots uniformly and draw an integer below `RESOLUTION`. The result is the
    slot's item if the integer is below the slot's threshold, and otherwise the slot's alias.
    """

    offsets: NDArray[np.int64]  # [row + 1] each row's first slot; no row is empty
    slots: NDArray[np.int32]  # [slot, 3] item, alias, threshold


def build_alias_table(offsets: NDArray[np.int64], items: NDArray[np.int32], weights: NDArray[np.float32]) -> AliasTable:
    """Build a table from CSR rows of `items` and `weights`. A row whose weights are all zero is uniform."""
    slots = np.empty((len(items), 3), np.int32)
    process_blocks(
        lambda rows: _fill_slots(offsets[rows.start : rows.stop + 1], items, weights, slots), len(offsets) - 1
    )
    return AliasTable(offsets, slots)


def build_single_row_table(weights: NDArray[np.floating]) -> AliasTable:
    """Build a table of one row, in which item i has the weight `weights[i]`."""
    items = np.arange(len(weights), dtype=np.int32)
    return build_alias_table(np.array([0, len(weights)]), items, weights.astype(np.float32))


@njit(cache=True, nogil=True, inline="always")
def generate_random_bits(counter: int) -> int:
    """Hash `counter` to 60 random bits with SplitMix64. The generator has no state for threads to share."""
    bits = np.uint64(counter) * np.uint64(SPLITMIX_MULTIPLIERS[0])
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(SPLITMIX_MULTIPLIERS[1])
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(SPLITMIX_MULTIPLIERS[2])
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(4))  # type: ignore[return-value]


@njit(cache=True, nogil=True)
def sample_items(table: AliasTable, rows: NDArray[np.int32], counter: int) -> NDArray[np.int32]:
    """Sample one item from each of `rows`. Sample i uses the random bits of `counter + i`.

    There are two loops so that the reads within each are independent, and their cache misses overlap.
    """
    offsets, slots = table
    selected_slots, result = np.empty(len(rows), np.int64), np.empty(len(rows), np.int32)
    for index, row in enumerate(rows):
        prefetch(offsets, rows[min(index + 2 * PREFETCH_DISTANCE, len(rows) - 1)])
        bits = generate_random_bits(counter + index)
        selected_slots[index] = offsets[row] + (bits // RESOLUTION * (offsets[row + 1] - offsets[row])) // RESOLUTION
        result[index] = bits % RESOLUTION  # the next loop compares this with the threshold
    for index, slot in enumerate(selected_slots):
        prefetch(slots, 3 * selected_slots[min(index + 2 * PREFETCH_DISTANCE, len(rows) - 1)] + 1)
        result[index] = slots[slot, np.int64(result[index] >= slots[slot, 2])]
    return result


@njit(cache=True, nogil=True)
def _fill_slots(
    offsets: NDArray[np.int64], items: NDArray[np.int32], weights: NDArray[np.float32], slots: NDArray[np.int32]
) -> None:
    """Vose's algorithm: fill each slot whose mass is below 1 from one whose mass is not."""
    max_row_size = np.diff(offsets).max()
    mass = np.empty(max_row_size, np.float64)  # probability × row size
    small_stack, large_stack = np.empty(max_row_size, np.int32), np.empty(max_row_size, np.int32)
    for row in range(len(offsets) - 1):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        total_weight, small_count, large_count = 0.0, 0, 0
        for index in range(size):
            total_weight += weights[start + index]
        for index in range(size):
            slot = start + index
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = items[slot], items[slot], 0
            mass[index] = weights[slot] / total_weight * size if total_weight else 1.0
            if mass[index] < 1:
                small_stack[small_count], small_count = index, small_count + 1
            else:
                large_stack[large_count], large_count = index, large_count + 1
        while small_count and large_count:
            small, large = small_stack[small_count - 1], large_stack[large_count - 1]
            slots[start + small, 1], slots[start + small, 2] = items[start + large], int(mass[small] * RESOLUTION)
            mass[large] -= 1 - mass[small]
            if mass[large] < 1:
                small_stack[small_count - 1], large_count = large, large_count - 1
            else:
                small_count -= 1
