"""Find the header row of a table, and match its column names to fields."""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence

from streams.common.errors import DataError
from streams.importer.fields import ITEM_FIELDS, ORDER_FIELDS, REGION_FIELDS, FieldSpecs

_SIGNIFICANT_REMARKS = "cents|pence|total"  # "Price (cents)" must not match "price"

type ColumnOverrides = Mapping[str, str | None]  # field name -> column name, or None to leave the field unread


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces, punctuation or a remark in brackets."""
    name = unicodedata.normalize("NFKC", name).casefold().replace("#", "no")
    return re.sub(rf"(?<=.)[(\[](?!.*\b({_SIGNIFICANT_REMARKS})\b).*?[)\]]|[\W_]", "", name)


def collect_known_names(extra_names: Iterable[str]) -> set[str]:
    """Return the normalized forms of all field names, their synonyms and `extra_names`."""
    fields = [*ORDER_FIELDS.items(), *ITEM_FIELDS.items(), *REGION_FIELDS.items()]
    names = (name for field_name, spec in fields for name in (field_name, *spec.synonyms))
    return set(map(normalize_column_name, (*names, *extra_names))) - {""}


def find_header_row(rows: Sequence[Sequence[str]], known_names: set[str]) -> tuple[tuple[int, int], int]:
    """Return the score and index of the first row with the most `known_names`, or else the most cells with letters."""

    def score_row(row: Sequence[str]) -> tuple[int, int]:
        known_count = len(known_names.intersection(map(normalize_column_name, row)))
        return (known_count, 0) if known_count > 1 else (0, len({cell for cell in row if re.search(r"[^\W\d_]", cell)}))

    scores = [score_row(row) for row in rows] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def make_unique_names(header: Sequence[str]) -> list[str]:
    """Return the column names of `header`. A blank or duplicate name gets its column number as a suffix."""
    names: list[str] = []
    for column_number, cell in enumerate(header, 1):
        name = " ".join(cell.split())
        names.append(name if name and name not in names else f"{name} column {column_number}".strip())
    return names


def find_column(columns: Sequence[str], name: str) -> str | None:
    """Return the column that equals `name`, or else the first that equals it after normalization."""
    if name in columns:
        return name
    return next(
        (column for column in columns if normalize_column_name(column) == normalize_column_name(name) != ""), None
    )


def resolve_overrides(table_name: str, columns: Sequence[str], requested: Mapping[str, str]) -> dict[str, str | None]:
    """Look up the column name that the user `requested` for each field. An empty name resolves to None."""
    for name in requested.values():
        if name and not find_column(columns, name):
            raise DataError(f'{table_name}: no column "{name}" among {format_names(columns, 40)}')
    return {field: find_column(columns, name) if name else None for field, name in requested.items()}


def match_columns(columns: Sequence[str], fields: FieldSpecs, overrides: ColumnOverrides) -> dict[str, str]:
    """Return field name -> column name. A field without an override gets an unassigned column by name or synonym."""
    matches = {field: column for field, column in overrides.items() if column and field in fields}
    for field, spec in fields.items():
        unassigned = [column for column in columns if column not in matches.values()]
        candidates = filter(None, (find_column(unassigned, name) for name in (field, *spec.synonyms)))
        if field not in overrides and (column := next(candidates, None)):
            matches[field] = column
    return {field: matches[field] for field in fields if field in matches}


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first `max_count` of `names` for an error message."""
    return ", ".join(name[:40] for name in names[:max_count]) + (", ..." if len(names) > max_count else "")


def require_fields(table_name: str, columns: Sequence[str], required: Iterable[str], mapped: Container[str]) -> None:
    """Raise a `DataError` for the first of the `required` fields that is not among the `mapped` fields."""
    for field in required:
        if field not in mapped:
            alternative = ", or a customer's with --column customer_id=NAME" if field == "order_id" else ""
            if field != "order_id" and "status" in mapped:
                alternative = ", unless the file is meant to hold only cancellations: then remove its other rows"
            raise DataError(
                f"{table_name}: no {field.replace('_', ' ')} column among {format_names(columns)}; "
                f"name it with --column {field}=NAME{alternative}"
            )
