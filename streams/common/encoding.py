"""Encodes polars string columns as the integer codes that numba kernels work with.

Strings are compared by a 96-bit hash, which is several times as fast as a shared polars Categorical.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streams.common.hash_table import HashTable

if TYPE_CHECKING:
    import polars as pl


class DictionaryArray(NamedTuple):
    """A dictionary-encoded column: row i holds `values[codes[i]]`."""

    values: "pl.Series"  # distinct
    codes: NDArray[np.int32]

    def to_series(self) -> "pl.Series":
        if self.values.null_count() == len(self.values):
            return self.values.clear(len(self.codes))
        return self.values.gather(self.codes.view(np.uint32))

    def take_rows(self, rows: NDArray[np.integer] | NDArray[np.bool_]) -> "DictionaryArray":
        return DictionaryArray(self.values, self.codes[rows])

    def sort_values(self) -> "DictionaryArray":
        """Return the same column with `values` in ascending order, so that codes compare as the strings do."""
        permutation = self.values.arg_sort().to_numpy()
        ranks = np.empty(len(permutation), np.int32)
        ranks[permutation] = np.arange(len(permutation))
        return DictionaryArray(self.values.gather(permutation), ranks[self.codes])

    def drop_unused_values(self) -> "DictionaryArray":
        """Return the same column without the values that no row refers to. The others keep their order."""
        is_used = np.zeros(len(self.values), np.bool_)
        is_used[self.codes] = True
        return DictionaryArray(self.values.filter(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[self.codes])


class IdEncoder:
    """Assigns codes from 0 in order of first appearance, across any number of columns. Not thread-safe."""

    def __init__(self, capacity: int = 0) -> None:
        import polars as pl

        self.ids = pl.Series("item_id", [], pl.String)  # [code]
        self._table = HashTable(capacity)

    def encode_ids(self, ids: "pl.Series") -> NDArray[np.int32]:
        """Return the code of each id, and assign codes to the new ones."""
        codes, first_rows = self._table.insert_keys(*_hash_strings(ids))
        self.ids.append(ids.gather(first_rows).cast(str))
        return codes

    def lookup_ids(self, ids: "pl.Series") -> NDArray[np.int32]:
        """Return the code of each id, or -1 if it has none."""
        return self._table.lookup_ids(*_hash_strings(ids))


class LabelEncoder:
    """Assigns codes from 1 to a small set of labels, with a dict for scalar lookups. Code 0 means None."""

    def __init__(self) -> None:
        self.labels: list[str | None] = [None]
        self.codes: dict[str | None, int] = {None: 0}

    def encode_label(self, label: str | None) -> int:
        if label not in self.codes:
            self.codes[label] = len(self.labels)
            self.labels.append(label)
        return self.codes[label]

    def encode_column(self, labels: "pl.Series") -> NDArray[np.int32]:
        """Return the code of each label. New labels get their codes in sorted order."""
        values, codes = dictionary_encode(labels).sort_values()
        return np.array([self.encode_label(label) for label in values.to_list()], np.int32)[codes]


def dictionary_encode(strings: "pl.Series") -> DictionaryArray:
    """Encode one column. Its values are in order of first appearance, and null counts as a value."""
    codes, first_rows = HashTable().insert_keys(*_hash_strings(strings))
    return DictionaryArray(strings.gather(first_rows), codes)


def find_indices(distinct_ids: "pl.Series", ids: "pl.Series") -> NDArray[np.int32]:
    """Return the index in `distinct_ids` of each of `ids`, or -1 if it is absent."""
    encoder = IdEncoder(len(distinct_ids))
    encoder.encode_ids(distinct_ids)
    return encoder.lookup_ids(ids)


def _hash_strings(strings: "pl.Series") -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
    strings = strings.cast(str)  # the hash depends on the dtype
    return strings.hash(1).to_numpy(writable=True), strings.hash(2).to_numpy().astype(np.uint32)
