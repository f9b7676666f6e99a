"""Growable numpy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def ensure_capacity(array: NDArray[Any], length: int, fill_value: int = 0) -> NDArray[Any]:
    """Return `array` if it has at least `length` rows, otherwise a copy padded with `fill_value` beyond `length`."""
    if length <= len(array):
        return array
    resized = np.full((length + length // 8 + 16, *array.shape[1:]), fill_value, array.dtype)
    resized[: len(array)] = array
    return resized
