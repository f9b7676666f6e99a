"""Detect a file's format from its content and open its tables. Parquet and Excel need only a library call each."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import fastexcel
import polars as pl

from streams.common.errors import DataError
from streams.importer.formats.delimited import open_delimited_table
from streams.importer.formats.input_file import InputFile
from streams.importer.formats.json_records import is_json_file, open_json_table
from streams.importer.formats.table import (
    BATCH_ROW_COUNT,
    HEADER_SEARCH_ROW_COUNT,
    IS_RAGGED,
    ROW_ERROR,
    ROW_NUMBER,
    RowBatches,
    Table,
    add_row_metadata,
)
from streams.importer.headers import collect_known_names, find_header_row, make_unique_names

type FileFormat = Literal["parquet", "excel", "json", "delimited"]

_FORMATS_BY_MAGIC: dict[bytes, FileFormat] = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}


def detect_format(file: InputFile) -> FileFormat:
    with file.open_binary() as content:
        return _FORMATS_BY_MAGIC.get(content.read(4)) or ("json" if is_json_file(file) else "delimited")


def open_tables(file: InputFile, expected_names: Iterable[str] = ()) -> list[Table]:
    """Return the table in `file`, or a workbook's visible sheets. `expected_names` help to identify the header row."""
    match detect_format(file):
        case "parquet":
            return [_open_parquet_table(file)]
        case "excel":
            return _open_workbook(file, collect_known_names(expected_names))
        case "json":
            return [open_json_table(file)]
    return [open_delimited_table(file, collect_known_names(expected_names))]


def read_table(path: Path, encoding: str | None = None) -> pl.DataFrame:
    """Read a small table or a workbook's first sheet as trimmed text. Blank cells are null; blank rows are skipped."""
    table = open_tables(InputFile(Path(path), encoding))[0]
    rows = table.read_text_rows(table.columns)
    if (invalid_rows := rows.drop_nulls(ROW_ERROR)).height:
        raise DataError(f"{table.name} row {invalid_rows[ROW_NUMBER][0]}: {invalid_rows[ROW_ERROR][0]}")
    return rows[table.columns]


def _open_parquet_table(file: InputFile) -> Table:
    frame = pl.scan_parquet(file.get_seekable_source(), glob=False, hive_partitioning=False)

    def read_batches(columns: list[str]) -> RowBatches:
        with _translate_polars_errors(file):
            row_count = frame.select(pl.len()).collect().item()
            for offset in range(0, row_count, BATCH_ROW_COUNT):  # collect_batches would prefetch about a gigabyte
                batch = frame.select(columns).slice(offset, BATCH_ROW_COUNT).collect()
                yield add_row_metadata(batch, offset + 1), (offset + batch.height) / row_count

    with _translate_polars_errors(file):
        return Table(str(file), frame.collect_schema().names(), read_batches)


@contextmanager
def _translate_polars_errors(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"cannot read {file}: {str(error).splitlines()[0]}") from None


def _open_workbook(file: InputFile, known_names: set[str]) -> list[Table]:
    try:
        workbook = fastexcel.read_excel(file.get_seekable_source())
        sheets = [
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in workbook.sheet_names
        ]
        grids = {sheet.name: sheet.to_polars() for sheet in sheets if sheet.height and sheet.visible == "visible"}
    except fastexcel.FastExcelError:
        raise DataError(f"{file} is not a workbook that can be read; if it is a zip archive, extract it") from None
    if not grids:
        raise DataError(f"{file} is empty")
    return [
        _open_sheet(f'{file} sheet "{sheet}"' if len(grids) > 1 else str(file), sheet, grid, known_names)
        for sheet, grid in grids.items()
    ]


def _open_sheet(table_name: str, sheet: str, grid: pl.DataFrame, known_names: set[str]) -> Table:
    """Return the table below the header row in `grid`, which holds all cells of `sheet` as text."""
    first_rows = grid.head(HEADER_SEARCH_ROW_COUNT).fill_null("").rows()
    _, header_index = find_header_row(first_rows, known_names)
    names = make_unique_names(first_rows[header_index])
    rows = add_row_metadata(
        grid.slice(header_index + 1).rename(dict(zip(grid.columns, names, strict=True))), header_index + 2
    )
    rows = rows.filter(pl.any_horizontal(pl.nth(range(1, len(names) + 1)).str.strip_chars() != ""))
    return Table(
        table_name,
        names,
        lambda columns: iter([(rows[[ROW_NUMBER, ROW_ERROR, IS_RAGGED, *columns]], 1.0)]),
        sheet=sheet,
    )
