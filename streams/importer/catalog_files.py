"""Read item and region tables. They are small, so each is read into memory at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from streams.common.errors import DataError
from streams.importer.fields import ITEM_FIELDS, ORDER_FIELDS, REGION_FIELDS, FieldSpecs
from streams.importer.formats.input_file import InputFile
from streams.importer.formats.reader import open_tables
from streams.importer.formats.table import IS_RAGGED, ROW_ERROR, ROW_NUMBER
from streams.importer.headers import find_column, match_columns, require_fields, resolve_overrides
from streams.importer.options import ImportOptions
from streams.importer.parsers.cells import add_errors, mark_error
from streams.importer.parsers.column_parser import ColumnParser
from streams.importer.rejections import RowRejection, build_rejections, find_invalid_rows
from streams.importer.summary import SourceDescription
from streams.schema.items import OVERRIDE_FIELDS, ItemUpdate

_REGION_ADVICE = "rename the column if it has another meaning"


@dataclass(frozen=True)
class CatalogTable:
    description: SourceDescription
    rows: pl.DataFrame  # the valid rows, with a typed column for each mapped field; a blank cell is null
    rejections: list[RowRejection]


def read_items(path: Path, options: ImportOptions) -> CatalogTable:
    """With `options.replace`, `updated_at` is not read, so that each row is as new as the import."""
    fields = {name: spec for name, spec in ITEM_FIELDS.items() if not (options.replace and name == "updated_at")}
    return _read_catalog_table(path, options, "items", fields, required=["item_id"])


def build_item_updates(items: CatalogTable) -> list[ItemUpdate]:
    """Convert a result of `read_items`."""
    rows = items.rows.to_dicts()
    for row in rows:
        if row.get("options"):
            row["options"] = msgspec.json.decode(row["options"])
    return [ItemUpdate(**row) for row in rows]


def read_regions(path: Path, options: ImportOptions) -> CatalogTable:
    return _read_catalog_table(path, options, "regions", REGION_FIELDS, required=list(REGION_FIELDS))


def _read_catalog_table(
    path: Path, options: ImportOptions, kind: str, fields: FieldSpecs, required: list[str]
) -> CatalogTable:
    """Of a workbook, read the sheet that has the most of `fields`. Raise `DataError` if no row is valid."""
    requested = options.get_requested_columns(fields)
    tables = open_tables(InputFile(path, options.encoding), requested.values())
    table = max(tables, key=lambda table: len(match_columns(table.columns, fields, {})))
    # For a field that order tables have too, the requested column may be meant for them only.
    requested = {
        name: column
        for name, column in requested.items()
        if name not in ORDER_FIELDS or find_column(table.columns, column)
    }
    columns = match_columns(table.columns, fields, resolve_overrides(table.name, table.columns, requested))
    require_fields(table.name, table.columns, required, columns)
    if "brand" in fields and "brand" not in requested and (column := find_column(table.columns, "brand")):
        columns["brand"] = column  # it is also the merchant, unless that has its own column
    rows = table.read_text_rows(list(dict.fromkeys(columns.values()))).select(
        ROW_NUMBER, ROW_ERROR, IS_RAGGED, **columns
    )

    def locate_cell(field: str, text: str) -> str:
        return f"{table.name} row {rows[ROW_NUMBER].filter(rows[field] == text)[0]}"

    parser = ColumnParser(fields, rows[list(columns)].to_dict(), options, table.has_typed_cells, locate_cell)
    parsed = {name: parser.parse_column(rows[name]) for name in columns}
    parsed |= {name: add_errors(parsed[name], mark_error(pl.col("value").is_null(), "is missing")) for name in required}
    if "unset" in parsed:
        parsed["unset"] = add_errors(parsed["unset"], *_mark_unset_errors(parsed))
    if kind == "items" and "region" in parsed:
        parsed["region"] = add_errors(parsed["region"], *_mark_region_errors(parsed))
    is_invalid, first_errors = find_invalid_rows(rows, [(name, parsed[name]["error"]) for name in columns])
    rejections = build_rejections(table.name, rows.filter(is_invalid), first_errors)
    if is_invalid.all():
        example = f"; {rejections[0].dead_letter.source}: {rejections[0].dead_letter.reason}" if rejections else ""
        raise DataError(f"{table.name} has no valid row{example}")
    values = pl.DataFrame({name: parsed[name]["value"] for name in columns}).filter(~is_invalid)
    if "updated_at" in columns:
        values = values.with_columns(pl.col("updated_at").dt.to_string("iso:strict"))
    unused_columns = [name for name in table.columns if name not in columns.values()]
    return CatalogTable(SourceDescription(table.name, kind, columns, unused_columns), values, rejections)


def _mark_region_errors(parsed: dict[str, pl.DataFrame]) -> Iterator[pl.Expr]:
    """Yield the errors of a `region` cell that `ItemUpdate` would refuse. `parsed` has the columns of its table."""
    has_region = pl.col("value").is_not_null()
    unset = pl.lit(parsed["unset"]["value"]) if "unset" in parsed else pl.lit(None, pl.List(pl.String))
    for name in OVERRIDE_FIELDS:
        is_set = pl.lit(parsed[name]["value"].is_not_null() if name in parsed else False)
        is_changed = is_set | unset.list.contains(name).fill_null(False)
        if name == "available":
            yield mark_error(has_region & ~is_changed, f"needs a value for available; {_REGION_ADVICE}")
        else:
            yield mark_error(has_region & is_changed, f"applies to available only, not to {name}; {_REGION_ADVICE}")


def _mark_unset_errors(parsed: dict[str, pl.DataFrame]) -> Iterator[pl.Expr]:
    """Yield the errors of an `unset` cell that `ItemUpdate` would refuse. `parsed` has the columns of its table."""
    names = pl.col("value").list
    has_unknown_name = names.eval(~pl.element().is_in(OVERRIDE_FIELDS)).list.any()
    yield mark_error(has_unknown_name, f"has an entry other than {', '.join(OVERRIDE_FIELDS)}")
    for name in filter(parsed.__contains__, OVERRIDE_FIELDS):
        yield mark_error(
            names.contains(name) & parsed[name]["value"].is_not_null(), f"names {name}, which the row sets"
        )
