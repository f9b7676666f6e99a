"""The stored encoding of an order record is stable, also when line fields are added."""

import msgspec
import polars as pl
import pytest

from streams.schema.events import Line
from streams.schema.fields import convert_lines
from streams.schema.record import OrderRecord, OrderVersion, decode_record, encode_record
from streams.schema.tables import LINE_SCHEMA
from streams.storage.blocks import decode_table, encode_block


def encode_lines(*lines):
    return encode_record(OrderRecord("o", OrderVersion(2, False, 1, None, "N", "EUR", convert_lines(lines)), []))


def pack_record(stored_lines):
    return msgspec.msgpack.encode([1, "o", [2, False, 1, None, "N", "EUR", stored_lines], []])


@pytest.mark.parametrize(
    ("line", "stored"),
    [
        (Line("a"), ["a", 1_000, None, None, None, None, None]),
        (Line(7, 0.5, 4.1, "Mug", 3, ["x"], "m"), ["7", 500, 41_000, "Mug", "3", ["x"], "m"]),
        (Line("a", 0.0, 0.0, "", "", [], 0), ["a", 0, 0, None, None, [], "0"]),
    ],
)
def test_a_line_is_stored_as_released_versions_stored_it(line, stored):
    assert encode_lines(line) == pack_record([stored])


def test_added_fields_are_stored_only_where_they_are_used():
    old_line = ["a", 1_000, None, None, None, None, None]
    lines = [Line("a"), Line("a", product_id=""), Line("a", product_id=7), Line("a", variant_title="M")]
    expected = pack_record([old_line, old_line, [*old_line, "7"], [*old_line, None, "M"]])
    assert encode_lines(*lines) == expected
    assert encode_record(decode_record(expected)) == expected


def test_a_block_without_an_added_field_reads_it_as_null():
    table = decode_table(encode_block(pl.DataFrame({"sign": [1], "item_id": ["a"]})), ["tags", "sign", "item_id"])
    assert table.rows() == [(None, 1, "a")]
    assert table["tags"].dtype == LINE_SCHEMA["tags"]
