"""The interface that all formats share: a table with named columns, read in batches of numbered rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from streams.common.errors import DataError

# The metadata columns that every batch has in addition to the table's own.
ROW_NUMBER = "cobuy:row"  # as a spreadsheet displays it
ROW_ERROR = "cobuy:error"  # why the row cannot be read, or null
IS_RAGGED = "cobuy:ragged"  # the row has too few or too many cells, so any cell may be in the wrong column

OPTIONS_COLUMN = "options"  # the only column whose cells may be objects; they are read as JSON text

BATCH_ROW_COUNT = 250_000
TEXT_BATCH_ROW_COUNT = 20_000  # smaller, because rows of Python strings take much more memory
HEADER_SEARCH_ROW_COUNT = 50

type RowBatches = Iterator[tuple[pl.DataFrame, float]]  # each batch with the fraction of the table read so far


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    read_batches: Callable[[list[str]], RowBatches]  # takes the columns to read
    has_typed_cells: bool = True  # the format has a number type, whose text form uses a decimal point
    sheet: str | None = None

    def read_text_rows(self, columns: list[str]) -> pl.DataFrame:
        """Read all rows of `columns` as trimmed text, with the metadata columns. Blank cells are null."""
        batches = [
            batch.with_columns(convert_to_text(batch[name], self.name) for name in columns)
            for batch, _ in self.read_batches(columns)
        ]
        rows = pl.concat(batches or [add_row_metadata(pl.DataFrame(schema=dict.fromkeys(columns, pl.String)), 1)])
        return rows.with_columns(rows[name].str.strip_chars().replace("", None) for name in columns)


def add_row_metadata(batch: pl.DataFrame, first_row_number: int) -> pl.DataFrame:
    """Add the metadata columns to a `batch` of well-formed rows."""
    return batch.with_row_index(ROW_NUMBER, first_row_number).with_columns(
        pl.lit(None, pl.String).alias(ROW_ERROR), pl.lit(False).alias(IS_RAGGED)
    )


def build_text_batch(columns: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> pl.DataFrame:
    """Build a batch from `rows` of (row number, row error, is ragged, *cells)."""
    schema = {ROW_NUMBER: pl.UInt32, ROW_ERROR: pl.String, IS_RAGGED: pl.Boolean} | dict.fromkeys(columns, pl.String)
    return pl.DataFrame(list(zip(*rows, strict=True)), schema, orient="col")


def convert_to_text(column: pl.Series, table_name: str) -> pl.Series:
    """Convert `column` to strings: an integral number without decimals, a list as JSON, and a binary id as hex."""
    if isinstance(column.dtype, pl.List | pl.Array) and not column.dtype.inner.is_nested():
        entries = pl.col("list").cast(pl.List(pl.String)).list.drop_nulls()
        encoded = pl.struct(entries).struct.json_encode().str.strip_prefix('{"list":').str.strip_suffix("}")
        return (
            column.to_frame("list").select(pl.when(entries.is_not_null()).then(encoded).alias(column.name)).to_series()
        )
    if column.name == OPTIONS_COLUMN and column.dtype == pl.Struct:
        return column.struct.json_encode().replace("null", None)
    if column.dtype.is_float() or column.dtype.is_decimal():
        numbers = column.fill_nan(None) if column.dtype.is_float() else column
        return numbers.cast(pl.String).str.replace(r"\.0+$", "")
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Object):
        raise DataError(
            f"{table_name}: {column.name} holds values of type {column.dtype.base_type()}, not text or numbers; "
            "flatten that column or leave it out"
        )
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:  # of the remaining types, only binary can fail, as a UUID does
        return column.bin.encode("hex")
