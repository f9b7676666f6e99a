"""Turn the errors of invalid rows into dead letters."""

from dataclasses import dataclass

import polars as pl

from streams.common.limits import MAX_ID_LENGTH
from streams.importer.formats.table import IS_RAGGED, ROW_ERROR, ROW_NUMBER
from streams.schema.events import DeadLetter

MAX_QUOTED_LENGTH = 40  # characters of a cell in an error message

type FieldErrors = list[tuple[str, pl.Series]]  # a field name, and for each row its error message or null


@dataclass(frozen=True)
class RowRejection:
    kind: str  # the reason without the cell's text, so that rejections can be counted by it
    dead_letter: DeadLetter


def find_invalid_rows(rows: pl.DataFrame, errors: FieldErrors) -> tuple[pl.Series, pl.DataFrame]:
    """Return a mask of the invalid `rows`, and the `field` and `message` of the first error of each of them.

    An error of the whole row precedes `errors`, and has an empty field name.
    """
    errors = [("", rows[ROW_ERROR]), *((name, messages) for name, messages in errors if messages.count())]
    is_invalid = pl.select(pl.any_horizontal(messages.is_not_null() for _, messages in errors)).to_series()
    errors = [(name, messages.filter(is_invalid).cast(pl.String)) for name, messages in errors]
    return is_invalid, pl.select(
        field=pl.coalesce(pl.when(messages.is_not_null()).then(pl.lit(name)) for name, messages in errors),
        message=pl.coalesce(messages for _, messages in errors),
    )


def build_rejections(table_name: str, rows: pl.DataFrame, first_errors: pl.DataFrame) -> list[RowRejection]:
    """Return a rejection for each of `rows`, in table order. `rows` has the metadata columns and a column per field.

    The cells of a ragged row are omitted, because they may come from a column with personal data.
    """
    row_order = rows[ROW_NUMBER].arg_sort()
    details = first_errors.hstack(rows[[ROW_NUMBER, IS_RAGGED]])[row_order].rows()
    records = rows.drop(ROW_NUMBER, IS_RAGGED, ROW_ERROR).cast(pl.String)[row_order].to_dicts()
    rejections = []
    for (field, message, row_number, is_ragged), record in zip(details, records, strict=True):
        cells = {name: cell[:MAX_ID_LENGTH] for name, cell in record.items() if cell and not is_ragged}
        kind = f"{field} {message}".lstrip()
        cell = record[field].strip() if field in cells else ""
        quoted_cell = cell[:MAX_QUOTED_LENGTH] + ("..." if len(cell) > MAX_QUOTED_LENGTH else "")
        reason = f'{field} "{quoted_cell}" {message}' if cell else kind
        rejections.append(RowRejection(kind, DeadLetter(reason, f"{table_name} row {row_number}", cells or None)))
    return rejections
