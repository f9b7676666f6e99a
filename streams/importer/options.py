"""The options of an import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from streams.common.errors import ConfigError
from streams.importer.fields import ITEM_FIELDS, ORDER_FIELDS, REGION_FIELDS, FieldSpecs
from streams.importer.headers import find_column

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]
UpdatedAtScope = Literal["order", "line"]


@dataclass(frozen=True)
class ImportOptions:
    time_zone: str = "UTC"  # of times without an offset
    columns: Mapping[str, str] = field(default_factory=dict)  # field name -> column name; "" leaves the field unread
    encoding: str | None = None  # None is UTF-8
    date_order: DateOrder | None = None  # None infers it from the table
    decimal: DecimalMark | None = None  # None infers it from the table
    sheet: str | None = None
    offer_fees: bool = False  # offer the items with titles such as "Postage"
    updated_at_scope: UpdatedAtScope | None = None  # what `updated_at` dates; None infers it for each order
    replace: bool = False  # each order replaces the stored one, even if that is newer or cancelled

    def __post_init__(self) -> None:
        field_names = list(ORDER_FIELDS | ITEM_FIELDS | REGION_FIELDS)
        for name, column in self.columns.items():
            if not find_column(field_names, name):
                raise ConfigError(f'--column {name}={column}: "{name}" is not one of {", ".join(field_names)}')

    def get_requested_columns(self, fields: FieldSpecs) -> dict[str, str]:
        """Return the entries of `columns` that apply to a table with `fields`, keyed by the exact field name."""
        return {field: column for name, column in self.columns.items() if (field := find_column(list(fields), name))}
