import numpy as np
import polars as pl
import pytest

from streams.common.encoding import IdEncoder, LabelEncoder, dictionary_encode, find_indices
from streams.common.hash_table import HashTable


def test_ids_are_encoded_in_order_of_appearance_however_they_are_batched():
    rng, encoder, expected = np.random.default_rng(0), IdEncoder(), {}
    for size in (0, 1, 5, 3_000, 0, 40, 20_000, 700):
        ids = [f"a long prefix that all ids share {number}" for number in rng.integers(9_000, size=size)]
        codes = encoder.encode_ids(pl.Series(ids, dtype=pl.String))
        assert codes.tolist() == [expected.setdefault(item_id, len(expected)) for item_id in ids]
    assert encoder.ids.to_list() == list(expected)


def test_null_and_the_empty_string_are_distinct_values():
    values, codes = dictionary_encode(pl.Series(["b", None, "", "b", None]))
    assert (values.to_list(), codes.tolist()) == (["b", None, ""], [0, 1, 2, 0, 1])


@pytest.mark.parametrize(("distinct_ids", "expected"), [(["b", "a"], [1, -1, -1, 0]), ([], [-1] * 4)])
def test_find_indices_marks_absent_ids(distinct_ids, expected):
    assert find_indices(pl.Series(distinct_ids), pl.Series(["a", "z", None, "b"])).tolist() == expected


def test_new_labels_are_encoded_in_sorted_order_and_none_is_zero():
    encoder = LabelEncoder()
    assert encoder.encode_label("m") == 1
    assert encoder.encode_column(pl.Series(["z", None, "a", "m", "z"])).tolist() == [3, 0, 2, 1, 3]
    assert encoder.labels == [None, "m", "a", "z"]


def test_the_hash_table_matches_a_dict_across_resizes_and_reassignments():
    rng, table, expected, next_id = np.random.default_rng(0), HashTable(), {}, 0
    for step in range(8):
        keys, should_reassign = rng.integers(-4_000, 4_000, 2_500), step % 3 == 2
        assert table.lookup_ids(keys).tolist() == [expected.get(key, -1) for key in keys.tolist()]
        expected_ids = []
        for key in keys.tolist():
            if should_reassign or key not in expected:
                expected[key], next_id = next_id, next_id + 1
            expected_ids.append(expected[key])
        ids = table.assign_new_ids(keys) if should_reassign else table.get_or_assign_ids(keys)
        assert (ids.tolist(), table.next_id) == (expected_ids, next_id)


def test_equal_keys_with_different_checks_get_different_ids():
    ids, first_rows = HashTable().insert_keys(np.full(4, 7), np.array([1, 1, 2, 1], np.uint32))
    assert (ids.tolist(), first_rows.tolist()) == ([0, 0, 1, 0], [0, 2])
