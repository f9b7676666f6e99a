"""Map the columns of an order table to fields: by header name, or by the layout of Shopify's export."""

import re
from dataclasses import dataclass, field

import polars as pl

from streams.adapters import shopify
from streams.importer.fields import ORDER_FIELDS
from streams.importer.formats.table import Table, convert_to_text
from streams.importer.headers import (
    find_column,
    match_columns,
    normalize_column_name,
    require_fields,
    resolve_overrides,
)
from streams.importer.options import ImportOptions
from streams.importer.parsers.times import is_time_of_day_column
from streams.schema.status import CANCELLED_STATUS_PATTERN

# A platform's own order id, which is on an order's first row only. It replaces `order_id` once rows are grouped.
PLATFORM_ID = "platform_id"
MAPPED_FIELDS = ORDER_FIELDS | {PLATFORM_ID: ORDER_FIELDS["order_id"]}

_FALLBACK_FIELDS = {"order_id": "customer_id", "price": "line_total"}  # a value is read only if its key has no column
_AMAZON_SIGNATURE = {"purchase-date", "item-price"}  # in Amazon's reports, item-price is the line total
_STATUS_NAMES = ("status", *ORDER_FIELDS["status"].synonyms, "payment status")
_STATE_NAMES = ("state", "order state", "payment state")  # a status or a region, depending on the values
_ACTIVE_STATUS_PATTERN = (
    r"^(wc-)?(new|open|draft|cart|created|placed|pending.*|processing|(on.)?hold(ed)?|authori[sz]ed|approved|confirmed"
    r"|(un)?paid|invoiced|shipped|sent|delivered|(un)?fulfilled|completed?|closed|done|sale|active|returned|partial.*)$"
)
_DENOMINATION_PATTERN = r"(?:[$€£¥]\s?[\d.,]+|\d\s?[$€£])$"  # as in "Gift card - $25.00"
_SHOPIFY_SIGNATURE = ("Name", "Created at", "Lineitem quantity", "Lineitem name")
_SHOPIFY_ORDER_COLUMNS = {
    "order_id": "Name",
    "time": "Created at",
    "currency": "Currency",
    "updated_at": "Cancelled at",
    "test": "Test",
}
_SHOPIFY_GIFT_CARD_FLAGS = ("Lineitem requires shipping", "Lineitem taxable")  # both are false for a gift card
_SHOPIFY_FIRST_ROW_FIELDS = (PLATFORM_ID, "status", "updated_at", "region", "currency")


@dataclass
class ColumnMapping:
    kind: str  # the table's layout, for the import report
    expressions: dict[str, pl.Expr] = field(default_factory=dict)  # by field: its cells, from the table's columns
    descriptions: dict[str, str] = field(default_factory=dict)  # by field: its source, for the import report
    first_row_fields: tuple[str, ...] = ()  # blank on all but the first row of an order
    has_final_cancellations: bool = False  # the platform never revives a cancelled or refunded order

    def add_field(self, name: str, description: str, expression: pl.Expr | None = None) -> None:
        """Map the field `name` to `expression`, or by default to the column that `description` names."""
        self.expressions[name] = pl.col(description) if expression is None else expression
        self.descriptions[name] = description

    @property
    def is_utc(self) -> bool:
        """Whether the time column's name specifies UTC, as "Created (UTC)" does."""
        return bool(re.search(r"(?i)(\b|_)(utc|gmt)\b(?! ?[-+])", self.descriptions.get("time", "")))

    @property
    def is_grouped_by_customer(self) -> bool:
        """Whether the table has no order id, so that an order is the rows of one customer on one day."""
        return "customer_id" in self.expressions

    @property
    def source_columns(self) -> list[str]:
        return list(dict.fromkeys(name for cells in self.expressions.values() for name in cells.meta.root_names()))


def map_columns(table: Table, options: ImportOptions) -> ColumnMapping:
    """Raise `DataError` if a required field has no column."""
    overrides = resolve_overrides(table.name, table.columns, options.get_requested_columns(ORDER_FIELDS))
    for name, fallback in _FALLBACK_FIELDS.items():
        if overrides.get(fallback):
            overrides[fallback if overrides.get(name) else name] = None
    is_shopify = all(find_column(table.columns, name) for name in _SHOPIFY_SIGNATURE)
    mapping = _map_shopify_export(table, overrides) if is_shopify else _map_by_header(table, overrides)
    required = ("time", "item_id") if mapping.is_grouped_by_customer else ("order_id", "time", "item_id")
    is_complete = mapping.expressions.keys() >= set(required)
    if is_complete or mapping.is_grouped_by_customer or not _has_only_cancellations(table, mapping):
        require_fields(table.name, table.columns, required, mapping.expressions)
    else:
        require_fields(table.name, table.columns, ["order_id"], mapping.expressions)
        mapping.expressions = dict.fromkeys(required, pl.lit(None, pl.String)) | mapping.expressions
    return mapping


def _has_only_cancellations(table: Table, mapping: ColumnMapping) -> bool:
    """Return whether every status in the first batch of `table` cancels an order."""
    if (status := mapping.expressions.get("status")) is None:
        return False
    statuses = _read_first_batch(table, status.meta.root_names()).select(_normalize_status(status)).to_series()
    return statuses.count() > 0 and statuses.str.contains(CANCELLED_STATUS_PATTERN).all()


def _map_by_header(table: Table, overrides: dict[str, str | None]) -> ColumnMapping:
    if "time_of_day" not in overrides and (column := _find_time_of_day_column(table)):
        overrides = overrides | {"time_of_day": column}
    if set(table.columns) >= _AMAZON_SIGNATURE and not overrides.keys() & {"price", "line_total"}:
        overrides = overrides | {"price": None, "line_total": "item-price"}
    status_columns = _find_status_columns(table, overrides)
    other_columns = [name for name in table.columns if name not in status_columns]
    columns = match_columns(other_columns, ORDER_FIELDS, overrides)
    if "item_id" not in columns and "title" in columns:
        columns = match_columns(other_columns, ORDER_FIELDS, {**columns, **overrides, "item_id": columns["title"]})
    unused_fallbacks = [fallback for name, fallback in _FALLBACK_FIELDS.items() if name in columns]
    mapping, time_of_day_column = ColumnMapping("order lines"), columns.pop("time_of_day", None)
    for name, column in columns.items():
        if name not in unused_fallbacks:
            mapping.add_field(name, column)
    if time_of_day_column and "time" in columns:
        date = _select_text(table, columns["time"]).str.replace(r"[T ]00:00:00(\.0+)?$", "")
        time_of_day = _select_text(table, time_of_day_column).str.replace(r"^1899-12-3\d ", "")
        time = pl.concat_str(date, time_of_day, separator=" ", ignore_nulls=True)
        mapping.add_field("time", f"{columns['time']} and {time_of_day_column}", time)
    if status_columns and "status" not in overrides:
        statuses = [_normalize_status(pl.col(name)) for name in status_columns]
        cancellations = [pl.when(status.str.contains(CANCELLED_STATUS_PATTERN)).then(status) for status in statuses]
        status = pl.coalesce(*cancellations, *statuses) if len(statuses) > 1 else pl.col(status_columns[0])
        mapping.add_field("status", " and ".join(status_columns), status)
    return mapping


def _find_status_columns(table: Table, overrides: dict[str, str | None]) -> list[str]:
    """Return the columns that are named as a status, and each "state" whose first batch has statuses."""
    unassigned = [name for name in table.columns if name not in overrides.values()]
    columns, states = (
        [column for name in names if (column := find_column(unassigned, name))]
        for names in (_STATUS_NAMES, _STATE_NAMES)
    )
    for name, cells in _read_first_batch(table, states).to_dict().items():
        values = pl.select(_normalize_status(pl.lit(convert_to_text(cells, table.name)))).to_series().drop_nulls()
        active_count = int(values.str.contains(_ACTIVE_STATUS_PATTERN).sum())
        if 2 * active_count > len(values) or values.str.contains(CANCELLED_STATUS_PATTERN).any():
            columns.append(name)
    return columns


def _normalize_status(cells: pl.Expr) -> pl.Expr:
    return cells.cast(pl.String).str.strip_chars().str.to_lowercase().replace("", None)


def _read_first_batch(table: Table, columns: list[str]) -> pl.DataFrame:
    batches = (batch[columns] for batch, _ in table.read_batches(columns)) if columns else iter(())
    return next(batches, pl.DataFrame(schema=dict.fromkeys(columns, pl.String)))


def _find_time_of_day_column(table: Table) -> str | None:
    """Return the column with the time of day, if the table has it separately from the date."""
    time_names = set(map(normalize_column_name, ("time", "time of day", *ORDER_FIELDS["time"].synonyms)))
    candidates = [name for name in table.columns if normalize_column_name(name) in time_names]
    if len(candidates) < 2:
        return None
    batch = _read_first_batch(table, candidates)
    return next((name for name in candidates if is_time_of_day_column(convert_to_text(batch[name], table.name))), None)


def _map_shopify_export(table: Table, overrides: dict[str, str | None]) -> ColumnMapping:
    """Apply the line and region mapping of `streams.adapters.shopify`, so that the export and the JSON agree."""
    regions = [
        pl.concat_str(
            (_select_text(table, f"{address} {part}") for part in shopify.REGION_PARTS.values()),
            separator=shopify.REGION_SEPARATOR,
            ignore_nulls=True,
        ).replace("", None)
        for address in shopify.REGION_ADDRESSES.values()
    ]
    is_cancelled = _select_text(table, "Cancelled at").is_not_null()
    status = pl.when(is_cancelled).then(pl.lit("cancelled")).otherwise(_select_text(table, "Financial Status"))
    variant_titles = (
        _select_text(table, "Lineitem name").str.extract(shopify.VARIANT_TITLE_PATTERN, group) for group in (1, 2)
    )
    computed_fields = {
        "variant_title": ('Lineitem name, after the product and " - "', pl.coalesce(variant_titles)),
        "region": ("Shipping Country and Province, or else Billing", pl.coalesce(regions)),
        "status": ("Financial Status and Cancelled at", status),
    }
    if find_column(table.columns, "Payment Method"):
        is_test_order = _select_text(table, "Payment Method").str.contains(r"(?i)bogus gateway|^bogus$")
        computed_fields["test"] = ("Payment Method, if it is the Bogus Gateway", is_test_order)
    if all(find_column(table.columns, name) for name in _SHOPIFY_GIFT_CARD_FLAGS):
        is_gift_card = pl.all_horizontal(
            _select_text(table, "Lineitem name").str.contains(_DENOMINATION_PATTERN),
            *(_select_text(table, name).str.to_lowercase() == "false" for name in _SHOPIFY_GIFT_CARD_FLAGS),
        )
        computed_fields["category"] = (
            f"{shopify.GIFT_CARD_CATEGORY}, for an amount that is neither shipped nor taxed",
            pl.when(is_gift_card).then(pl.lit(shopify.GIFT_CARD_CATEGORY)),
        )
    columns = {name: find_column(table.columns, column) for name, column in _SHOPIFY_ORDER_COLUMNS.items()}
    for name, sources in shopify.LINE_FIELD_SOURCES.items():
        if len(names := list(sources.values())) == 1:
            columns[name] = find_column(table.columns, names[0])
        else:
            computed_fields[name] = (
                ", or else ".join(names),
                pl.coalesce(_select_text(table, column) for column in names),
            )
    mapping = ColumnMapping(
        "Shopify's order export", first_row_fields=_SHOPIFY_FIRST_ROW_FIELDS, has_final_cancellations=True
    )
    for name in ORDER_FIELDS:
        if column := overrides.get(name, columns.get(name)):
            mapping.add_field(name, column)
        elif name in computed_fields and name not in overrides:
            mapping.add_field(name, *computed_fields[name])
    if "order_id" not in overrides and (column := find_column(table.columns, "Id")):
        mapping.expressions[PLATFORM_ID], mapping.descriptions["order_id"] = (
            pl.col(column),
            "Id, with rows grouped by Name",
        )
    return mapping


def _select_text(table: Table, name: str) -> pl.Expr:
    """Return the column `name` as trimmed text. It is null in blank cells, and in all cells if `table` lacks it."""
    column = find_column(table.columns, name)
    return pl.col(column).cast(pl.String).str.strip_chars().replace("", None) if column else pl.lit(None, pl.String)
