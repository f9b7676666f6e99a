"""Every format and dialect of a table imports to the same orders as the reference CSV."""

import csv
import gzip
import io
import json
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from streams.common.errors import ConfigError, DataError
from streams.importer.formats.reader import read_table
from tests.support.imports import FIXTURE_DIRECTORY, run_import, write_file

REFERENCE_CSV = (FIXTURE_DIRECTORY / "orders.csv").read_text()
HEADER, *ROWS = csv.reader(io.StringIO(REFERENCE_CSV))
FIELDS = ("order_id", "time", "item_id", "quantity", "price", "title", "category", "community", "region")
SHIRT, PAN, SOFA = ("Linen shirt", "shirts"), ('Pan 12" wide', "kitchen"), ("Sofa, three seats", "furniture")
EXPECTED = [
    ("1001", "2026-03-01 10:00:00", "0012", 1, 9.5, *SHIRT, "students", "SP"),
    ("1001", "2026-03-01 10:00:00", "0012", 2, 9.5, *SHIRT, "students", "SP"),
    ("1001", "2026-03-01 10:00:00", "1E5", 1, 19.99, *PAN, "students", "SP"),
    ("1002", "2026-03-04 18:30:15", "0012", 1500, 9.5, *SHIRT, "families", "RJ"),
    ("1002", "2026-03-04 18:30:15", "12", 1, 1234.5, *SOFA, "families", "RJ"),
    ("1003", "2026-03-17 08:05:00", "1E5", 3, 19.99, *PAN, "students", "SP"),
    ("1003", "2026-03-17 08:05:00", "NA", 0.75, 4.2, "Café moído", "food", "students", "SP"),
    ("1004", "2026-04-02 23:59:59", "12", -1, 1234.5, *SOFA, "families", "RJ"),
]


def format_csv(header=HEADER, separator=",", end="\n", **formatters):
    text = io.StringIO()
    rows = [[formatters.get(name, str)(cell) for name, cell in zip(HEADER, row, strict=True)] for row in ROWS]
    csv.writer(text, delimiter=separator, lineterminator=end).writerows([header, *rows])
    return text.getvalue()


def make_time_formatter(pattern):
    return lambda cell: datetime.fromisoformat(cell).strftime(pattern)


def format_german_number(cell):
    return f"{float(cell):,.2f}".translate(str.maketrans(",.", ".,"))


def build_typed_frame():
    frame = pl.DataFrame(ROWS, HEADER, orient="row").cast({"order_id": int, "quantity": float, "price": float})
    return frame.with_columns(pl.col("time").str.to_datetime(), pl.col("tags").replace("", None).str.split("|"))


def encode_workbook(sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return content.getvalue()


def encode_parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


TYPED_ROWS = build_typed_frame().with_columns(pl.col("tags").list.join("|")).rows()
OBJECTS = build_typed_frame().with_columns(pl.col("time").dt.to_string("iso")).to_dicts()
SYNONYM_HEADER = [
    "Invoice No.",
    " ORDER  DATE ",
    "StockCode",
    "Qty",
    "Unit Price (€)",
    "Description",
    "Product_Type",
    "Tags",
]
VARIANTS = {
    "reference": REFERENCE_CSV,
    "bom and crlf": "\ufeff" + format_csv(end="\r\n"),
    "cr": format_csv(end="\r"),
    "tabs": format_csv(separator="\t"),
    "german": "sep=;\n"
    + format_csv(
        separator=";",
        price=lambda c: format_german_number(c) + " €",
        quantity=format_german_number,
        time=make_time_formatter("%d.%m.%Y %X"),
    ),
    "american": format_csv(
        price=lambda c: f"${float(c):,.2f}",
        quantity=lambda c: f"{float(c):,g}",
        time=make_time_formatter("%m/%d/%y %I:%M:%S %p"),
    ),
    "title and blank rows": "Sales, by line\nDate,2026-05-01\n\n" + REFERENCE_CSV.replace("\n", "\n,,,\n\n"),
    "header synonyms": format_csv([*SYNONYM_HEADER, "Customer Segment", "State"]),
    "spaces and trailing separators": format_csv(item_id=" {} ".format, order_id="{} ".format).replace("\n", ",\n"),
    "spreadsheet-escaped ids": format_csv(item_id='="{}"'.format, order_id="'{}".format),
    "invisible padding": format_csv(item_id="{}\0\0".format, order_id="\u200b{}\xa0".format),
    "a separator after rows only": REFERENCE_CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "a separator after the header only": REFERENCE_CSV.replace("\n", ",\n", 1),
    "concatenated files": REFERENCE_CSV.replace("\n1003", f"\n\ufeff{','.join(HEADER)}\n1003", 1),
    "json list in an object": json.dumps({"count": 8, "data": OBJECTS}),
    "weekdays": format_csv(time=make_time_formatter("%a %m/%d/%Y %X")),
    "spaces after quotes": REFERENCE_CSV.replace('",', '" ,'),
    "tags as text": format_csv(tags=lambda cell: cell.replace("|", ", ")),
    "gzip": gzip.compress(REFERENCE_CSV.encode()),
    "parquet": encode_parquet(build_typed_frame()),
    "parquet of other types": encode_parquet(
        build_typed_frame().cast(
            {"order_id": float, "price": pl.Float32, "quantity": pl.Decimal(9, 3), "item_id": pl.Categorical}
        )
    ),
    "gzipped parquet": gzip.compress(encode_parquet(build_typed_frame())),
    "workbook": encode_workbook({"Notes": [["Exported on Monday"]], "Sales": [["Sales"], [], HEADER, *TYPED_ROWS]}),
    "two sheets": encode_workbook({"Spring": [HEADER, *TYPED_ROWS[:3]], "Later": [HEADER, *TYPED_ROWS[3:]]}),
    "json lines": "\n\n".join(map(json.dumps, OBJECTS)),
    "json list": json.dumps(OBJECTS, indent=2),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_file_variant_imports_like_reference_csv(tmp_path, name):
    result = run_import(write_file(tmp_path, VARIANTS[name], "orders [1].dat"))
    assert result.get_lines(*FIELDS) == EXPECTED
    assert ("0012", ["linen", "summer"]) in result.get_lines("item_id", "tags")
    assert (result.summary.row_count, result.summary.order_count, result.dead_letters) == (8, 3, [])
    assert [warning for warning in result.summary.warnings if "left out" not in warning] == []


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_file_requires_encoding_option(tmp_path, encoding):
    path = write_file(tmp_path, REFERENCE_CSV.encode(encoding))
    with pytest.raises(DataError, match="--encoding"):
        run_import(path)
    assert run_import(path, encoding=encoding).get_lines(*FIELDS) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (VARIANTS["parquet"][:200], "cannot read"),
        (VARIANTS["gzip"][:100], "cannot read"),
        (VARIANTS["workbook"][:900], "not a workbook"),
        (VARIANTS["json list"][:300], "neither JSON Lines nor one JSON document"),
        (REFERENCE_CSV.replace("Linen shirt", '"Linen shirt', 1), "row 2: a quote"),
        (REFERENCE_CSV + ",".join(reversed(HEADER)), "row 10 is a header with other columns"),
    ],
    ids=["empty", "parquet", "gzip", "workbook", "json", "open quote", "second header"],
)
def test_corrupt_file_raises(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        run_import(write_file(tmp_path, content))


def test_rows_joined_by_stray_quotes_are_rejected(tmp_path):
    rows = '1,2026-03-01,A,"Big mug\n1,2026-03-01,B,Pan 12"\n1,2026-03-01,C,"Two,\nlines"\n1,2026-03-01,D,\\N'
    result = run_import(write_file(tmp_path, "order_id,time,item_id,title\n" + rows))
    assert result.get_lines("item_id", "title") == [("C", "Two,\nlines"), ("D", None)]
    assert result.reasons == {2: "stray quotes have joined the row to those after it"}


def test_partly_converted_spreadsheet_dates_are_ambiguous(tmp_path):
    path = write_file(
        tmp_path, encode_workbook({"S": [HEADER[:3], [1, datetime(2026, 1, 3), "A"], [2, "13/03/2026", "A"]]})
    )
    with pytest.raises(DataError, match=r"row 3.* may have swapped .* --date-order dmy"):
        run_import(path)
    assert run_import(path, date_order="dmy").get_lines("time") == [("2026-01-03 00:00:00",), ("2026-03-13 00:00:00",)]


@pytest.mark.parametrize("read", [run_import, read_table])
@pytest.mark.parametrize("encoding", ["windows", "hex"])
def test_unknown_encoding_error_lists_valid_encodings(tmp_path, read, encoding):
    with pytest.raises(ConfigError, match="is not one like cp1252"):
        read(write_file(tmp_path, REFERENCE_CSV), encoding=encoding)


def test_directory_path_raises(tmp_path):
    with pytest.raises(DataError, match="is a directory; name the files"):
        run_import(tmp_path)


def test_ragged_row_gives_warning_and_no_cells_in_dead_letter(tmp_path):
    rows = ["1,2026-03-01,A,1,Ada,", "1,2026-03-01,B,1,Ada,", "1,2026-03-01,C,1,5,Ada,", "1,2026-03-01,D,Ada", ""]
    result = run_import(write_file(tmp_path, "order_id,time,item_id,price,name,note\n" + "\n".join(rows)))
    assert "1 row (row 4) with more or fewer cells" in result.summary.warnings[0]
    assert list(result.reasons) == [5]
    assert "Ada" not in str(result.dead_letters)


def test_sheet_with_other_columns_is_skipped_unless_selected(tmp_path):
    path = write_file(
        tmp_path, encode_workbook({"A": [HEADER, *TYPED_ROWS], "B": [HEADER[:3], TYPED_ROWS[0][:3]]}), "book.xlsx"
    )
    assert 'sheet "B" was left out' in run_import(path).summary.warnings[0]
    assert run_import(path, sheet="B").get_lines() == [("1001", "0012", 1)]
    with pytest.raises(DataError, match='no sheet "B" among A'):
        run_import(write_file(tmp_path, encode_workbook({"A": [HEADER, *TYPED_ROWS]})), sheet="B")


def test_numbers_of_json_and_workbooks_have_a_decimal_point(tmp_path):
    row = {"order_id": 7.0, "time": "2026-03-01", "item_id": 12, "quantity": 1.234, "price": 9}
    for content in (json.dumps(row), encode_workbook({"S": [list(row), list(row.values())]})):
        result = run_import(write_file(tmp_path, content))
        assert result.get_lines("order_id", "item_id", "quantity", "price") == [("7", "12", 1.234, 9)]


def test_text_cell_does_not_set_decimal_mark_of_number_cells(tmp_path):
    path = write_file(
        tmp_path, encode_workbook({"S": [HEADER[:4], [1, "2026-03-01", "A", 1.234], [1, "2026-03-01", "B", "0,5"]]})
    )
    with pytest.raises(DataError, match="--decimal"):
        run_import(path)
    assert run_import(path, decimal="point").get_lines() == [("1", "A", 1.234), ("1", "B", 0.5)]


def test_read_table_finds_a_header_of_unknown_names(tmp_path):
    path = write_file(tmp_path, "Autumn list\n\ncolour;size;size\n red ;007;\n;;\nblue;8;9\n")
    assert read_table(path).to_dicts() == [
        {"colour": "red", "size": "007", "size column 3": None},
        {"colour": "blue", "size": "8", "size column 3": "9"},
    ]
    assert read_table(write_file(tmp_path, VARIANTS["parquet"]))["quantity"].to_list()[2:4] == ["1", "0.75"]


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ['"a,b",c\n1,2', '{"a,b": 1, "c": 2}\n', '[\n {"a,b": 1, "c": 2}\n]'])
def test_byte_order_mark_is_skipped_in_any_encoding(tmp_path, text, encoding):
    path = write_file(tmp_path, f"\ufeff{text}".encode(encoding or "utf-8"))
    assert read_table(path, encoding).to_dicts() == [{"a,b": "1", "c": "2"}]


@pytest.mark.parametrize(("value", "expected"), [(b"A7", "A7"), (b"\xff\x01", "ff01")])
def test_binary_parquet_column_is_text_or_hex(tmp_path, value, expected):
    assert read_table(write_file(tmp_path, encode_parquet(pl.DataFrame({"id": [value]})))).item() == expected
