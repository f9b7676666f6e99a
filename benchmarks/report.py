"""Print benchmark results as Markdown tables. Needs only the standard library."""

import os
import platform
from collections.abc import Mapping, Sequence

type Row = Mapping[str, object]


def print_comparison(title: str, rows: Sequence[Row]) -> None:
    """Print `rows`, adding the ratio of each row's "seconds" to that of the first row, which is cobuy's."""

    def format_speedup(row: Row) -> str | None:
        match rows[0].get("seconds"), row.get("seconds"):
            case int() | float() as cobuy_seconds, int() | float() as seconds if cobuy_seconds and seconds:
                return f"{seconds / cobuy_seconds:,.2f}×"
        return None

    print_table(title, [{**row, "cobuy's speedup": format_speedup(row)} for row in rows])


def print_table(title: str, rows: Sequence[Row]) -> None:
    """Print `rows` under the union of their columns. A missing value is shown as a dash."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [columns, *([_format_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n\n{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    for line in cells:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)), "|", flush=True)


def _format_cell(value: object) -> str:
    match value:
        case None:
            return "–"
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3g}"
    return str(value)
