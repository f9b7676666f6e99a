"""A hash table that assigns consecutive ids to arrays of integer keys. Unlike a dict, it runs without the GIL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streams.common.jit import PREFETCH_DISTANCE, jit_entry, jit_helper, prefetch

type Keys = NDArray[np.uint64] | NDArray[np.int64]

_SLOT_DTYPE = np.dtype([("key", np.uint64), ("check", np.uint32), ("id_plus_one", np.int32)])  # zeros mean empty
_NO_CHECKS = np.empty(0, np.uint32)
_LOOK_UP, _ASSIGN, _REASSIGN = range(3)


class HashTable:
    """Maps 64-bit keys to int32 ids, assigned from 0 in order of first appearance. Not thread-safe.

    It uses linear probing, and doubles in size when half full. Where a method takes `checks`, they extend each key
    by 32 bits: for keys that are hashes, 96 bits make a collision negligible.
    """

    def __init__(self, capacity: int = 0) -> None:
        """Allocate enough slots to assign `capacity` ids without resizing."""
        self.next_id = 0
        self._slots = np.zeros(1 << (2 * max(capacity, 1024) + 1).bit_length(), _SLOT_DTYPE)

    def lookup_ids(self, keys: Keys, checks: NDArray[np.uint32] = _NO_CHECKS) -> NDArray[np.int32]:
        """Return the id of each key, or -1 if it is absent."""
        return self._process_keys(keys, checks, _LOOK_UP)[0]

    def get_or_assign_ids(self, keys: Keys) -> NDArray[np.int32]:
        """Return the id of each key, and insert the keys that are absent."""
        return self.insert_keys(keys)[0]

    def assign_new_ids(self, keys: Keys) -> NDArray[np.int32]:
        """Give every key a new id, replacing any that it had."""
        return self._process_keys(keys, _NO_CHECKS, _REASSIGN)[0]

    def insert_keys(
        self, keys: Keys, checks: NDArray[np.uint32] = _NO_CHECKS
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Return the id of each key, and the index in `keys` at which each new id first appears."""
        return self._process_keys(keys, checks, _ASSIGN)

    def _process_keys(
        self, keys: Keys, checks: NDArray[np.uint32], mode: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        ids, first_rows = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
        row, first_new_id = 0, self.next_id
        while True:
            unused_rows = first_rows[self.next_id - first_new_id :]
            row, self.next_id = _probe_keys(
                self._slots, keys.view(np.uint64), checks, mode, row, self.next_id, ids, unused_rows
            )
            if row == len(keys):
                return ids, first_rows[: self.next_id - first_new_id]
            self._slots = _copy_slots(self._slots, np.zeros(2 * len(self._slots), _SLOT_DTYPE))


@jit_helper
def _get_home_slot(key: np.uint64, mask: int) -> int:
    """Multiplicative hashing, because keys may be small consecutive integers."""
    return int(np.int64(key * np.uint64(0x5851F42D4C957F2D) >> np.uint64(32))) & mask


@jit_entry
def _probe_keys(
    slots: NDArray[Any],
    keys: NDArray[np.uint64],
    checks: NDArray[np.uint32],
    mode: int,
    start_row: int,
    first_new_id: int,
    ids: NDArray[np.int32],
    first_rows: NDArray[np.int64],
) -> tuple[int, int]:
    """Fill `ids` from `start_row` until `slots` is half full. Return the first unprocessed row and the next id."""
    mask, next_id = len(slots) - 1, first_new_id
    for row in range(start_row, len(keys)):
        prefetch(slots, _get_home_slot(keys[min(row + PREFETCH_DISTANCE, len(keys) - 1)], mask))
        key, check = keys[row], checks[row] if len(checks) else np.uint32(0)
        index = _get_home_slot(key, mask)
        while slots[index].id_plus_one and (slots[index].key != key or slots[index].check != check):
            index = (index + 1) & mask
        slot = slots[index]
        if mode == _REASSIGN or (mode == _ASSIGN and not slot.id_plus_one):
            if 2 * next_id >= len(slots):
                return row, next_id
            first_rows[next_id - first_new_id] = row
            next_id += 1
            slot.key, slot.check, slot.id_plus_one = key, check, next_id
        ids[row] = slot.id_plus_one - 1
    return len(keys), next_id


@jit_entry
def _copy_slots(source: NDArray[Any], target: NDArray[Any]) -> NDArray[Any]:
    """Rehash the occupied slots of `source` into the empty `target`, and return `target`."""
    mask = len(target) - 1
    for slot in source:
        if slot.id_plus_one:
            index = _get_home_slot(slot.key, mask)
            while target[index].id_plus_one:
                index = (index + 1) & mask
            target[index] = slot
    return target
