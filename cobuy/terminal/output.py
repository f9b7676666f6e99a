"""Tables and messages, for a terminal or a file. A shop's text never becomes markup, control codes or formulas."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cobuy.runtime.text import sanitize_text
from models.common.job import ProgressCallback

MAX_PRINTED_ROWS = 200
PIPE_WIDTH = 240  # columns when standard output is not a terminal, so that no cell is wrapped


def write_table(table: pl.DataFrame, output_path: Path | None = None, *, title: str | None = None) -> None:
    """Write `table` to `output_path`, or print its first rows if that is None."""
    write_chunks([table], output_path, title=title)


def write_chunks(
    chunks: Iterable[pl.DataFrame],
    output_path: Path | None,
    *,
    title: str | None = None,
    sort_column: str | None = None,
) -> None:
    """Like `write_table`, for a table that may not fit in memory. Printed rows are the greatest by `sort_column`."""
    row_count, printed = 0, list[pl.DataFrame]()

    def count_rows() -> Iterator[pl.DataFrame]:
        nonlocal row_count
        for chunk in chunks:
            row_count += len(chunk)
            yield chunk

    if output_path is not None:
        (_write_parquet if output_path.suffix.lower() == ".parquet" else _write_text)(count_rows(), output_path)
        print_notes(f"Wrote {format_count(row_count, 'row')} to {output_path}")
        return
    for chunk in count_rows():
        rows = pl.concat([*printed, chunk])
        rows = rows.sort(sort_column, descending=True, maintain_order=True) if sort_column else rows
        printed = [rows.head(MAX_PRINTED_ROWS)]
    _print_table(printed[0], title)
    if row_count > MAX_PRINTED_ROWS:
        print_notes(f"These are the first {MAX_PRINTED_ROWS} of {row_count:,} rows; --output FILE writes them all.")


def print_notes(*notes: str) -> None:
    """Print each of `notes` on standard error, so that it never mixes with a table."""
    for note in notes:
        Console(stderr=True, soft_wrap=True).print(_format_cell(note))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def show_progress(prefix: str = "") -> Iterator[ProgressCallback]:
    """Yield a callback that draws one progress bar per step, labeled with `prefix` and the step's name."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    console, tasks = Console(stderr=True), dict[str, TaskID]()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:

        def report_progress(step: str, fraction: float) -> None:
            if step not in tasks:
                tasks[step] = progress.add_task(sanitize_text(prefix + step), total=1)
            progress.update(tasks[step], completed=fraction)

        yield report_progress


def _write_text(chunks: Iterator[pl.DataFrame], output_path: Path) -> None:
    first = next(chunks)  # computed before the file is opened, so that an error leaves an older file intact
    with output_path.open("wb") as file:
        for chunk in chain([first], chunks):
            if output_path.suffix.lower() == ".csv":
                chunk.with_columns(_escape_formulas(pl.col(pl.String))).write_csv(file, include_header=chunk is first)
            else:
                chunk.write_ndjson(file)


def _write_parquet(chunks: Iterator[pl.DataFrame], output_path: Path) -> None:
    """Polars cannot append to a Parquet file, so multiple chunks are spilled to temporary files first."""
    first, second = next(chunks), next(chunks, None)
    if second is None:
        first.write_parquet(output_path)
        return
    with TemporaryDirectory(dir=output_path.parent) as directory:
        paths = []
        for index, chunk in enumerate(chain([first, second], chunks)):
            paths.append(Path(directory, str(index)))
            chunk.write_parquet(paths[-1], compression="lz4")
        pl.scan_parquet(paths, glob=False).sink_parquet(output_path)


def _print_table(table: pl.DataFrame, title: str | None) -> None:
    rendered = Table(title=title and _format_cell(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for name, dtype in table.schema.items():
        header = _format_cell(name.replace("_", " "))
        rendered.add_column(header, justify="right" if dtype.is_numeric() else "left", overflow="fold")
    for row in table.iter_rows():
        rendered.add_row(*map(_format_cell, row))
    (Console() if Console().is_terminal else Console(width=PIPE_WIDTH)).print(rendered)


def _format_cell(value: object) -> Text:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Text(f"{value:,.4f}".rstrip("0").rstrip("."))
    return Text("" if value is None else sanitize_text(str(value)))


def _escape_formulas(text: pl.Expr) -> pl.Expr:
    """Prefix an apostrophe to each cell that a spreadsheet would evaluate."""
    is_formula = text.str.contains(r"^(\s*[=+\-@]|[\t\r])") & ~text.str.contains(r"^-\d+(\.\d+)?$")
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)
