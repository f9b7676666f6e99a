"""The kernels read what msgspec writes, at every width that MessagePack has."""

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streams.aggregates.packed_rows import NULL_INTEGER, PackedRows

BITS = (0, 5, 7, 8, 15, 16, 31, 32, 62)
BOUNDARY_VALUES = [sign * (2**bits + step) for bits in BITS for step in (-1, 0, 1) for sign in (1, -1)]

integers = st.none() | st.sampled_from(BOUNDARY_VALUES) | st.integers(NULL_INTEGER + 1, 2**63 - 1)
texts = st.text(max_size=3) | st.sampled_from(["é" * length for length in (15, 16, 127, 128, 32_768)])
lists = st.lists(texts, max_size=3) | st.just(["tag"] * 16)
rows = st.tuples(st.none() | texts, integers, st.none() | lists)


@given(st.lists(st.lists(rows, max_size=18), max_size=4))
@example([[("a", number, None) for number in BOUNDARY_VALUES], [], [(str(n % 9_000), n, []) for n in range(66_000)]])
def test_columns_have_the_values_of_the_rows(arrays):
    packed, rows = PackedRows([*map(msgspec.msgpack.encode, arrays)], 3, 3), [row for array in arrays for row in array]
    assert packed.row_counts.tolist() == [len(array) for array in arrays]
    assert packed.read_integers(1).tolist() == [NULL_INTEGER if row[1] is None else row[1] for row in rows]
    for column in (0, 2):
        values, codes = packed.read_dictionary(column)
        assert [values[code] for code in codes] == [row[column] for row in rows]
        assert len(set(map(repr, values))) == len(values)


@pytest.mark.parametrize("rows", [[["a", 1.5]], [["a"]], [["a", 1, 2], ["b", 2, 3]], {"a": 1}])
def test_rows_of_another_layout_are_rejected(rows):
    with pytest.raises(ValueError, match="unknown layout"):
        PackedRows([msgspec.msgpack.encode(rows)], 2, 2)


def test_missing_trailing_cells_read_as_nil():
    packed = PackedRows([msgspec.msgpack.encode([["a"], ["b", 5, "x"], ["c", None, None], ["d", 7]])], 1, 3)
    assert packed.read_integers(1).tolist() == [NULL_INTEGER, 5, NULL_INTEGER, 7]
    values, codes = packed.read_dictionary(2)
    assert (values, codes.tolist()) == ([None, "x"], [0, 1, 0, 0])
