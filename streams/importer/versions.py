"""Decide whether `updated_at` dates the versions of an order or its single lines.

The rows of an order that have the same `updated_at` form a group. Versions repeat the order's items, so the groups are
versions if each has an item in common with another. Otherwise they are the lines of one version.
"""

import polars as pl

from streams.importer.formats.table import ROW_NUMBER
from streams.importer.options import UpdatedAtScope

_item_id, _updated_at = pl.col("item_id"), pl.col("updated_at")


class VersionResolver:
    """Resolves the rows of one table. A `scope` other than None applies to every order."""

    def __init__(self, scope: UpdatedAtScope | None) -> None:
        self._scope = scope
        self._first_rows: dict[str, int] = {}  # by kind of evidence: the first row of an order that has it

    def resolve_updated_at(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Give all `lines` of an order the latest of their `updated_at`, unless they are versions."""
        order_key = get_order_key(lines)
        if self._scope == "order":
            return lines
        if self._scope == "line":
            return lines.with_columns(_updated_at.max().over(order_key))
        group_key = [*order_key, "updated_at"]
        evidence = (
            lines.lazy()
            .with_columns(
                group_count=_updated_at.n_unique().over(order_key),
                item_group_count=_updated_at.n_unique().over(*order_key, "item_id"),
                item_updated_at=_updated_at.max().over(*order_key, "item_id"),
            )
            .with_columns(
                has_shared_item=(pl.col("item_group_count") > 1).any().over(group_key),
                is_itemless=_item_id.is_null().all().over(group_key),  # a cancellation is always a version
                is_omitted=pl.col("item_updated_at").ne_missing(_updated_at.max().over(order_key)),
            )
            .select(
                ROW_NUMBER,
                kind=pl.when((pl.col("group_count") == 1) | pl.col("is_itemless").any().over(order_key))
                .then(None)
                .when(~pl.col("has_shared_item").all().over(order_key))
                .then(pl.lit("lines"))
                .when(pl.col("is_omitted").any().over(order_key))
                .then(pl.lit("shortened versions"))
                .otherwise(pl.lit("versions")),
            )
            .collect()
        )
        for kind, row_number in evidence.drop_nulls().group_by("kind").min().iter_rows():
            self._first_rows[kind] = min(row_number, self._first_rows.get(kind, row_number))
        is_per_line = evidence["kind"].eq_missing("lines")
        return lines.with_columns(pl.when(is_per_line).then(_updated_at.max().over(order_key)).otherwise(_updated_at))

    def get_warnings(self, table_name: str) -> list[str]:
        """Describe the orders that allow both readings. Only versions that keep all earlier items are certain."""
        readings = []
        if line_row := self._first_rows.get("lines"):
            readings.append(f"as the lines of one order, so that all count (first: row {line_row})")
        if version_row := self._first_rows.get("shortened versions") or (line_row and self._first_rows.get("versions")):
            readings.append(f"as versions of an order, so that only the newest counts (first: row {version_row})")
        warning = (
            f"{table_name} has rows of an order with different updated_at, which is ambiguous. They were read "
            f"{', and '.join(readings)}. To choose, pass --updated-at order or --updated-at line."
        )
        return [warning] if readings else []


def get_order_key(lines: pl.DataFrame) -> list[str]:
    """Return the columns of `lines` that identify an order or a refund, in any of its versions."""
    return [name for name in ("order_id", "refund_id") if name in lines.columns]


def join_split_orders(lines: pl.DataFrame, table_column: str) -> pl.DataFrame:
    """Give one `updated_at` to each order whose `lines` are divided among tables, with no item in two parts."""
    order_key, table = get_order_key(lines), pl.col(table_column)
    is_unversioned = (_updated_at.n_unique().over(*order_key, table_column) == 1) & _item_id.is_not_null()
    is_part = is_unversioned & (table.n_unique().over(*order_key, "item_id") == 1)
    is_split = lines.with_columns(is_part=is_part).select(pl.col("is_part").all().over(order_key)).to_series()
    return lines.with_columns(pl.when(is_split).then(_updated_at.max().over(order_key)).otherwise(_updated_at))
