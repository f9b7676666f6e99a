"""Read CSV and other delimited text with the `csv` module, which can continue after a ragged or misquoted row."""

import csv
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import batched, islice
from statistics import mode
from typing import Any

from streams.common.errors import DataError
from streams.importer.formats.input_file import BYTE_ORDER_MARK, InputFile
from streams.importer.formats.table import (
    HEADER_SEARCH_ROW_COUNT,
    TEXT_BATCH_ROW_COUNT,
    RowBatches,
    Table,
    build_text_batch,
)
from streams.importer.headers import find_header_row, make_unique_names

_SEPARATORS = ",;\t|"


def open_delimited_table(file: InputFile, known_names: set[str]) -> Table:
    """Open `file` with the separator that gives the best header row, and the earliest one in a tie."""
    with file.open_lines() as (lines, _):
        first_lines = list(islice(lines, HEADER_SEARCH_ROW_COUNT))
    if "\0" in first_lines[0]:
        raise DataError(f"{file} is not a table in UTF-8; if it is text, name its encoding, as in --encoding utf-16-le")
    candidates = []
    for separator in _SEPARATORS:
        rows = [row if isinstance(row, list) else [] for row in _split_rows(first_lines, separator)]
        score, header_index = find_header_row(rows, known_names)
        candidates.append(((score, -header_index), separator, header_index, rows[header_index:]))
    _, separator, header_index, (header, *rows) = max(candidates, key=lambda candidate: candidate[0])
    if not any(cell.strip() for cell in header):
        raise DataError(f"{file} is empty")
    names = make_unique_names(header)
    width = len(names)
    named_width = max(number for number, cell in enumerate(header, 1) if cell.strip())
    # The header, the data rows or both may end in a separator, and that does not make a row ragged.
    regular_widths = {width, max(named_width, mode([len(row) for row in rows if row] or [0]))}
    header_cells = {*names, *(BYTE_ORDER_MARK + name for name in names)}

    def iter_rows(lines: Iterable[str], columns: list[str]) -> Iterator[tuple[Any, ...]]:
        """Yield (row number, row error, is ragged, *cells of `columns`) for each data row."""
        indices, null_cells = [names.index(column) for column in columns], [None] * len(columns)
        for number, row in islice(enumerate(_split_rows(lines, separator, width), 1), header_index + 1, None):
            if isinstance(row, int):
                if row > 1:
                    raise DataError(f'{file} row {number}: a quote (") opens here and is not closed properly')
                yield number, "the row has a stray quote or an overlong cell", True, *null_cells
            elif not (row_text := "".join(row)).strip():
                continue
            elif row[0] in header_cells and len(header_cells.intersection(row)) > width / 2:  # concatenated files
                if make_unique_names([row[0].lstrip(BYTE_ORDER_MARK), *row[1:]]) != names:
                    raise DataError(f"{file} row {number} is a header with other columns; import each part by itself")
            elif "\n" in row_text and any(0 < cell.count("\n") * (width - 1) == cell.count(separator) for cell in row):
                yield number, "stray quotes have joined the row to those after it", True, *null_cells
            elif len(row) > width and "".join(row[width:]).strip():
                yield number, "the row has more cells than the header", True, *null_cells
            else:
                is_ragged = len(row) not in regular_widths
                row += [""] * (width - len(row))
                yield number, None, is_ragged, *map(row.__getitem__, indices)

    def read_batches(columns: list[str]) -> RowBatches:
        with file.open_lines() as (lines, get_fraction_read):
            for batch in batched(iter_rows(lines, columns), TEXT_BATCH_ROW_COUNT):
                yield build_text_batch(columns, batch), get_fraction_read()

    return Table(str(file), names, read_batches, has_typed_cells=False)


def _split_rows(lines: Iterable[str], separator: str, width: int | None = None) -> Iterator[list[str] | int]:
    """Yield the cells of each row or, for a row with invalid quoting, the number of lines that it consumed.

    With a `width`, quoting is strict, except that text may follow a closing quote in a single line of `width` cells.
    """
    create_reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    last_line = ""
    reader = create_reader(((last_line := line) for line in lines), strict=width is not None)
    while True:
        start_line = reader.line_num
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error:
            line_count = reader.line_num - start_line
            can_retry = line_count == 1 and len(last_line) < csv.field_size_limit()
            cells = next(create_reader([last_line])) if can_retry else []
            yield cells if len(cells) == width else line_count
