import polars as pl
import pytest
from msgspec import Struct

from streams.common import limits
from streams.importer.fields import ITEM_FIELDS, ORDER_FIELDS, derive_field_specs
from streams.importer.options import ImportOptions
from streams.importer.parsers.column_parser import ColumnParser
from streams.schema.events import Id, Label, Line, Price, Tags, Title
from streams.schema.items import ItemUpdate


class ExtendedLine(Struct):
    """Fields that the importer's source does not name."""

    cost: Price | None = None
    product_id: Id | None = None
    size: Label | None = None
    note: Title | None = None
    materials: Tags | None = None
    is_gift: bool | None = None


def test_tables_have_every_schema_field():
    assert set(Line.__struct_fields__) <= set(ORDER_FIELDS)
    assert list(ITEM_FIELDS) == list(ItemUpdate.__struct_fields__)


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        ("cost", "9,50 €", 9.5),
        ("cost", "n/a", None),
        ("product_id", "12.0", "12"),
        ("size", " XL ", "XL"),
        ("note", "12.0", "12.0"),
        ("materials", "wool|silk", ["wool", "silk"]),
        ("is_gift", "Yes", True),
    ],
)
def test_new_field_is_parsed_by_declared_type(field, text, expected):
    assert parse_cell(field, text) == (expected, None)


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("cost", "-1", "is negative"),
        ("cost", "1e12", f"is over the limit of {limits.MAX_PRICE:,}"),
        ("product_id", "5.1E+12", "was rounded by a spreadsheet; export it as text"),
        ("size", "x" * (limits.MAX_ID_LENGTH + 1), f"is over the limit of {limits.MAX_ID_LENGTH:,} characters"),
        ("note", "x" * (limits.MAX_TITLE_LENGTH + 1), f"is over the limit of {limits.MAX_TITLE_LENGTH:,} characters"),
        ("materials", "x|" * (limits.MAX_TAGS + 1), f"is over the limit of {limits.MAX_TAGS:,} entries"),
    ],
    ids=lambda value: value[:20],
)
def test_new_field_is_validated_by_declared_limits(field, text, message):
    assert parse_cell(field, text)[1] == message


def parse_cell(field, text):
    """Return the value and the error of `text` in the column of `field`."""
    column = pl.Series(field, [text])
    parser = ColumnParser(derive_field_specs(ExtendedLine), {field: column}, ImportOptions(), False, lambda *_: "row 2")
    return parser.parse_column(column).row(0)
