"""Parses MessagePack rows into columns without the GIL, creating a Python object only for each distinct value.

It supports only the types in a stored order line: nil, integers, strings, and arrays of strings.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numba import njit
from numpy.typing import NDArray

from streams.common.hash_table import HashTable
from streams.common.jit import jit_entry

type _Buffer = NDArray[np.uint8]
type _Offsets = NDArray[np.int64]

NULL_INTEGER = -1 << 63  # represents nil in an integer column
_NIL, _ARRAY32 = 0xC0, b"\xdd"
_LAYOUT_ERROR = "the lines of an order record have an unknown layout; it may come from a newer cobuy"


class PackedRows:
    def __init__(self, arrays: Sequence[bytes | msgspec.Raw], min_width: int, width: int) -> None:
        """Each of `arrays` encodes a list of rows. A row has `min_width` to `width` cells; missing cells are nil."""
        self._buffer = np.frombuffer(b"".join(arrays), np.uint8)
        self.row_counts, self._offsets = _find_cells(self._buffer, len(arrays), min_width, width)

    def read_integers(self, column: int) -> NDArray[np.int64]:
        return _parse_integers(self._buffer, self._offsets[column], self._offsets[column + 1])

    def read_dictionary(self, column: int) -> tuple[list[Any], NDArray[np.int32]]:
        """Return the distinct values of `column`, and the index of each row's value among them."""
        starts, ends = self._offsets[column], self._offsets[column + 1]
        if np.array_equal(starts, ends):  # no row is this wide
            return [None], np.zeros(len(starts), np.int32)
        codes, first_rows = HashTable().insert_keys(*_hash_cells(self._buffer, starts, ends))
        cells = _concatenate_cells(self._buffer, starts[first_rows], ends[first_rows])
        return msgspec.msgpack.decode(_ARRAY32 + len(first_rows).to_bytes(4) + cells.tobytes()), codes


@njit(inline="always")
def _read_big_endian(buffer: _Buffer, offset: int, size: int) -> int:
    number = 0
    for index in range(offset, offset + size):
        number = number << 8 | int(buffer[index])
    return number


@njit(inline="always")
def _read_array_header(buffer: _Buffer, offset: int) -> tuple[int, int]:
    """Return the length of the array at `offset`, and the offset of its first element."""
    marker = int(buffer[offset])
    if marker >> 4 == 0x9:  # fixarray
        return marker & 0xF, offset + 1
    if marker >> 1 != 0xDC >> 1:  # neither array 16 nor array 32
        raise ValueError(_LAYOUT_ERROR)
    size = 2 << (marker & 1)
    return _read_big_endian(buffer, offset + 1, size), offset + 1 + size


@njit(inline="always")
def _skip_values(buffer: _Buffer, offset: int, value_count: int) -> int:
    """Return the offset after `value_count` values that start at `offset`."""
    remaining = value_count
    while remaining:
        marker, remaining = int(buffer[offset]), remaining - 1
        if marker >> 5 == 0x5:  # fixstr
            offset += 1 + (marker & 0x1F)
        elif marker < 0x80 or marker >= 0xE0 or marker == _NIL:  # fixint or nil
            offset += 1
        elif 0xCC <= marker <= 0xD3:  # an integer of 1, 2, 4 or 8 bytes
            offset += 1 + (1 << (marker & 3))
        elif 0xD9 <= marker <= 0xDB:  # a string whose length takes 1, 2 or 4 bytes
            size = 1 << (marker - 0xD9)
            offset += 1 + size + _read_big_endian(buffer, offset + 1, size)
        else:
            length, offset = _read_array_header(buffer, offset)
            remaining += length
    return offset


@njit(cache=True, nogil=True, boundscheck=True)
def _find_cells(buffer: _Buffer, array_count: int, min_width: int, width: int) -> tuple[NDArray[np.int64], _Offsets]:
    """Return the row count of each array, and [width + 1, row] cell boundaries. A missing cell has zero length."""
    row_counts = np.empty(array_count, np.int64)
    offsets = np.empty((width + 1, len(buffer) // min_width), np.int64)  # pages that are never written take no memory
    offset = row = 0
    for array in range(array_count):
        row_counts[array], offset = _read_array_header(buffer, offset)
        for _ in range(row_counts[array]):
            cell_count, offset = _read_array_header(buffer, offset)
            if not min_width <= cell_count <= width:
                raise ValueError(_LAYOUT_ERROR)
            offsets[0, row] = offset
            for column in range(width):
                offset = offsets[column + 1, row] = _skip_values(buffer, offset, 1 if column < cell_count else 0)
            row += 1
    return row_counts, offsets[:, :row].copy()


@jit_entry
def _parse_integers(buffer: _Buffer, starts: _Offsets, ends: _Offsets) -> NDArray[np.int64]:
    integers = np.empty(len(starts), np.int64)
    for row, offset in enumerate(starts):
        marker = int(buffer[offset]) if offset < ends[row] else _NIL
        if 0xCC <= marker <= 0xD3:
            size = 1 << (marker & 3)
            sign_bits = (64 - 8 * size) * (marker >= 0xD0)
            integers[row] = _read_big_endian(buffer, offset + 1, size) << sign_bits >> sign_bits
        else:
            integers[row] = NULL_INTEGER if marker == _NIL else np.int8(marker)
    return integers


@jit_entry
def _hash_cells(buffer: _Buffer, starts: _Offsets, ends: _Offsets) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
    """Return two independent hashes of each cell's bytes. Equal values have equal bytes, and nil hashes as missing."""
    hashes, checks = np.zeros(len(starts), np.uint64), np.zeros(len(starts), np.uint32)
    for row, start in enumerate(starts):
        if start < ends[row] and buffer[start] != _NIL:
            first, second = np.uint64(1), np.uint64(2)
            for offset in range(start, ends[row]):
                byte = np.uint64(buffer[np.uint64(offset)])
                first = (first ^ first >> np.uint64(32) ^ byte) * np.uint64(0x5851F42D4C957F2D)
                second = (second ^ second >> np.uint64(29) ^ byte) * np.uint64(0x2545F4914F6CDD1D)
            hashes[row], checks[row] = first, second >> np.uint64(32)
    return hashes, checks


@jit_entry
def _concatenate_cells(buffer: _Buffer, starts: _Offsets, ends: _Offsets) -> _Buffer:
    """Copy the cells into one buffer, writing nil for a missing one."""
    cells, length = np.full((ends - starts).sum() + len(starts), _NIL, np.uint8), 0
    for row, start in enumerate(starts):
        for index in range(ends[row] - start):
            cells[np.uint64(length + index)] = buffer[np.uint64(start + index)]
        length += max(ends[row] - start, 1)
    return cells[:length]
