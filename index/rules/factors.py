"""The score factors of block and boost rules, in a form that kernels take."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streams.common.jit import jit_entry, jit_helper

MIN_COMBINED_FACTOR, MAX_COMBINED_FACTOR = 1e-6, 1e6  # so that no number of boosts overflows, or rounds to a block


class RuleFactors(NamedTuple):
    """An item's factor is its `base` times the factor of each row that matches it. 0 blocks the item.

    Only the rules that depend on the request have rows, so a lookup costs the same for any number of other rules.
    """

    base: NDArray[np.float32]  # [item]; empty if no rule applies
    bitsets: NDArray[np.uint8]  # see `ItemMatcher.bitsets`
    rows: NDArray[np.int32]  # [rule] in `bitsets`
    row_factors: NDArray[np.float32]  # [rule]


NO_RULE_FACTORS = RuleFactors(
    np.zeros(0, np.float32), np.zeros((0, 0), np.uint8), np.zeros(0, np.int32), np.zeros(0, np.float32)
)


@jit_helper
def get_bit(bitsets: NDArray[np.uint8], row: int, item: int) -> bool:
    return bool(bitsets[np.uint32(row), np.uint32(item >> 3)] >> (item & 7) & 1)


@jit_entry
def compute_rule_factors(factors: RuleFactors, items: NDArray[np.int32]) -> NDArray[np.float32]:
    """Return the factor of each of `items`."""
    base, bitsets, rows, row_factors = factors
    result = np.ones(len(items), np.float32)
    for index in range(len(items) if len(base) else 0):
        result[index] = base[np.uint32(items[index])]
    for rule in range(len(rows)):
        row, row_factor = rows[rule], row_factors[rule]
        for index in range(len(items)):
            if get_bit(bitsets, row, items[index]):
                result[index] = _multiply_factors(result[index], row_factor)
    return result


@jit_helper
def _multiply_factors(first: np.float32, second: np.float32) -> np.float32:
    product = float(first * second)
    return np.float32(min(max(product, MIN_COMBINED_FACTOR), MAX_COMBINED_FACTOR) if product > 0 else 0.0)
