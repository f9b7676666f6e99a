"""The second pass over an order table: convert spilled rows to typed lines, and reject the invalid rows."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from streams.common.errors import DataError
from streams.importer.column_mapping import MAPPED_FIELDS, PLATFORM_ID
from streams.importer.customer_days import CUSTOMER_HASH
from streams.importer.formats.table import IS_RAGGED, ROW_ERROR, ROW_NUMBER
from streams.importer.options import ImportOptions
from streams.importer.parsers.cells import FUTURE_TIME_ERROR, check_range, mark_error
from streams.importer.parsers.column_parser import ColumnParser
from streams.importer.rejections import (
    MAX_QUOTED_LENGTH,
    FieldErrors,
    RowRejection,
    build_rejections,
    find_invalid_rows,
)
from streams.importer.spill import SpilledTable
from streams.importer.versions import VersionResolver, get_order_key
from streams.schema.status import CANCELLED_STATUS_PATTERN

EVENT_KEY_FIELDS = ("order_id", "refund_id", "updated_at")  # rows that agree in these make one event
_CANCELLATION_FIELDS = (*EVENT_KEY_FIELDS, "time")  # the only fields that must be valid in a cancelled order
_ROW_STATUS = "row_status"  # a row's own `status`, whereas `status` becomes that of its order
_MIN_ROWS_FOR_TIME_CHECK = 100


class TableValidator:
    """Validates the rows of one table. The constructor infers its formats, and raises `DataError` if it cannot.

    In lines, `status` is a boolean that is true for a cancelled order and for a test order.
    """

    def __init__(self, spilled: SpilledTable, options: ImportOptions) -> None:
        self.spilled, self.name = spilled, spilled.table.name
        self._mapping, self._versions = spilled.mapping, VersionResolver(options.updated_at_scope)
        dictionaries = spilled.dictionaries
        self.parser = ColumnParser(
            MAPPED_FIELDS,
            dictionaries | spilled.time_samples,
            replace(options, time_zone="UTC") if spilled.mapping.is_utc else options,
            spilled.table.has_typed_cells,
            spilled.locate_cell,
        )
        self.parsed_dictionaries = {name: self.parser.parse_column(texts) for name, texts in dictionaries.items()}
        prices = dictionaries.get("price", dictionaries.get("line_total"))
        self._price_currencies = None if prices is None else self.parser.extract_currencies(prices)  # by price code
        self._row_warnings: dict[str, tuple[int, int]] = {}  # by message: the row count and the first row number
        self._check_time_column()

    def validate_partitions(self, partitions: range) -> tuple[pl.DataFrame, list[RowRejection]]:
        """Return the valid rows of `partitions` as lines, with a column for each mapped field, and the rejections."""
        if (rows := self.spilled.read_partitions(partitions)) is None:
            return pl.DataFrame(), []
        lines, errors = self._parse_rows(rows)
        lines = self._fill_order_fields(lines)
        errors += _find_line_errors(lines)
        if "status" in lines.columns:
            errors = [
                (name, messages if name in _CANCELLATION_FIELDS else _mask_values(messages, lines["status"]))
                for name, messages in errors
            ]
        is_invalid, first_errors = find_invalid_rows(rows, errors)
        rejections = self._reject_rows(rows.filter(is_invalid), first_errors)
        lines = lines.filter(~is_invalid)
        self._count_row_warnings(lines)
        if "price" in lines.columns:
            lines = lines.with_columns(pl.col("price").abs())  # a return may have a negative price
        return lines.drop(IS_RAGGED, PLATFORM_ID, _ROW_STATUS, strict=False), rejections

    def get_warnings(self) -> list[str]:
        """Return the warnings about the rows validated so far, and about labels that differ only in case or width."""
        warnings = [
            f"{self.name} has {count:,} row{'s' * (count > 1)} ({'first: ' * (count > 1)}row {first_row}) {message}."
            for message, (count, first_row) in self._row_warnings.items()
        ]
        warnings += self._versions.get_warnings(self.name)
        regions = self.parsed_dictionaries.get("region")
        if regions is not None and regions["value"].str.to_lowercase().str.contains(CANCELLED_STATUS_PATTERN).any():
            column = self._mapping.descriptions["region"]
            warnings.append(
                f"{self.name} has order statuses in {column}, which was read as the region; "
                f'import it again with --column "status={column}".'
            )
        for name in (name for name in self.parsed_dictionaries if MAPPED_FIELDS[name].is_label):
            labels = self.parsed_dictionaries[name].select(pl.col("value").drop_nulls().unique().sort())
            groups = labels.group_by(key=pl.col("value").str.normalize("NFKC").str.to_lowercase()).agg("value")
            if collisions := groups.filter(pl.col("value").list.len() > 1).sort("key")["value"].head(1).to_list():
                example = " and ".join(f'"{label}"' for label in collisions[0][:2])
                warnings.append(
                    f"{self.name} spells {name} in ways that look alike and count apart, such as {example}."
                )
        return warnings

    def _check_time_column(self) -> None:
        """Raise one error if no sampled time is valid, so that a wrong column does not give a dead letter per row."""
        texts = self.spilled.time_samples.get("time", pl.Series())
        is_checked = len(texts) and sum(self.spilled.partition_row_counts) > _MIN_ROWS_FOR_TIME_CHECK
        messages = self.parser.parse_column(texts)["error"] if is_checked else None
        if messages is not None and not messages.has_nulls() and FUTURE_TIME_ERROR not in messages:
            raise DataError(
                f'{self.spilled.locate_cell("time", texts[0])}: time "{texts[0][:MAX_QUOTED_LENGTH]}" {messages[0]}, '
                "like those after it; name the column of dates with --column time=NAME"
            )

    def _parse_rows(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, FieldErrors]:
        """Return the typed values of `rows`, with null in each invalid cell, and the errors of those cells."""
        values, errors = {}, []
        for column in rows.drop(ROW_NUMBER, IS_RAGGED, ROW_ERROR):
            dictionary = self.parsed_dictionaries.get(column.name)
            parsed = (
                self.parser.parse_column(column) if dictionary is None else dictionary.select(pl.all().gather(column))
            )
            values[column.name] = parsed["value"]
            if parsed["error"].count():
                values[column.name] = _mask_values(parsed["value"], parsed["error"].is_not_null())
                if column.name != PLATFORM_ID:  # an invalid one only leaves `order_id` as it is
                    errors.append((column.name, parsed["error"]))
        if self._price_currencies is not None and "currency" not in values:
            values["currency"] = self._price_currencies.gather(rows[self._price_currencies.name])
        return rows.select(ROW_NUMBER, IS_RAGGED, **values), errors

    def _fill_order_fields(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Derive each line's final order id and unit price, and copy order-level fields to all lines of the order."""
        fields = lines.columns
        if grouper := self.spilled.grouper:
            lines = lines.rename({"order_id": CUSTOMER_HASH})
            lines = lines.with_columns(grouper.compute_order_ids(lines))
        lines = lines.with_columns(
            pl.col(name).max().over("order_id") for name in self._mapping.first_row_fields if name in fields
        )
        if PLATFORM_ID in fields:
            lines = lines.with_columns(order_id=pl.coalesce(PLATFORM_ID, "order_id"))
        if "updated_at" in fields and "updated_at" not in self._mapping.first_row_fields:
            lines = self._versions.resolve_updated_at(lines)
        event_key = [name for name in EVENT_KEY_FIELDS if name in fields]
        if lines["time"].has_nulls():
            lines = lines.with_columns(pl.col("time").fill_null(pl.col("time").min().over(event_key)))
        if "status" in fields or "test" in fields:
            lines = self._fill_cancellations(lines, event_key)
        if "line_total" in fields:
            unit_count = select_optional(lines, "quantity", pl.Float64).fill_null(1).abs()
            lines = lines.with_columns(price=(pl.col("line_total") / unit_count).round(4)).drop("line_total")
        return lines

    def _fill_cancellations(self, lines: pl.DataFrame, event_key: list[str]) -> pl.DataFrame:
        """Copy `status` to all lines of a version and `test` to all lines of an order, and date the cancellations."""
        row_status, now = select_optional(lines, "status", pl.Boolean), datetime.now(UTC)
        is_cancelled = (row_status & select_optional(lines, "refund_id", pl.String).is_null()).any().over(event_key)
        lines = lines.with_columns(row_status.alias(_ROW_STATUS), status=is_cancelled if "status" in lines else False)
        if "test" in lines.columns:
            lines = lines.with_columns(pl.col("test").any().over(get_order_key(lines)))
            lines = lines.with_columns(pl.col("status", _ROW_STATUS) | pl.col("test"))
        dated_fields = [] if self._mapping.is_grouped_by_customer else ["time"]
        # The wall clock as `updated_at` also supersedes an earlier webhook that is delivered after the import.
        dated_fields += ["updated_at"] if self._mapping.has_final_cancellations else []
        return lines.with_columns(
            pl.coalesce(select_optional(lines, name, pl.Null), pl.when("status").then(now)).alias(name)
            for name in dated_fields
        )

    def _reject_rows(self, rows: pl.DataFrame, first_errors: pl.DataFrame) -> list[RowRejection]:
        rows = rows.with_columns(texts.gather(rows[name]) for name, texts in self.spilled.dictionaries.items())
        if self._mapping.is_grouped_by_customer:  # `order_id` holds the hash of the customer id
            rows = rows.drop("order_id")
            first_errors = first_errors.with_columns(pl.col("field").replace("order_id", "customer_id"))
        return build_rejections(self.name, rows.drop(PLATFORM_ID, strict=False), first_errors)

    def _count_row_warnings(self, lines: pl.DataFrame) -> None:
        conditions = {"with more or fewer cells than the header, so check that none has slipped": pl.col(IS_RAGGED)}
        is_cancelled = select_optional(lines, "status", pl.Boolean).fill_null(False)
        if "status" in lines.columns:
            conditions["not cancelled, but withdrawn with an order that another row cancels"] = is_cancelled & ~pl.col(
                _ROW_STATUS
            )
        if "quantity" in lines.columns:
            conditions["with no quantity, read as 1"] = pl.col("quantity").is_null() & ~is_cancelled
        if PLATFORM_ID in self._mapping.first_row_fields:
            message = "without a usable Id; if Shopify also sends these orders as JSON, they count twice"
            conditions[message] = select_optional(lines, PLATFORM_ID, pl.String).is_null()
        for message, condition in conditions.items():
            if len(row_numbers := lines.select(pl.col(ROW_NUMBER).filter(condition)).to_series().sort()):
                count, first_row = self._row_warnings.get(message, (0, row_numbers[0]))
                self._row_warnings[message] = count + len(row_numbers), min(first_row, row_numbers[0])


def select_optional(lines: pl.DataFrame, name: str, dtype: type[pl.DataType]) -> pl.Expr:
    """Return the column `name`, or a null of `dtype` if `lines` has no such column."""
    return pl.col(name) if name in lines.columns else pl.lit(None, dtype)


def _find_line_errors(lines: pl.DataFrame) -> FieldErrors:
    """Return the errors that depend on more than one cell: missing required fields, and invalid derived prices."""
    errors = {name: mark_error(pl.col(name).is_null(), "is missing") for name in ("order_id", "time", "item_id")}
    if "price" in lines.columns:
        is_return = (select_optional(lines, "quantity", pl.Float64) < 0).fill_null(False)
        is_refund = select_optional(lines, "refund_id", pl.String).is_not_null()
        errors["price"] = pl.coalesce(
            mark_error((pl.col("price") < 0) & ~is_return & ~is_refund, "is negative"),
            check_range(pl.col("price"), MAPPED_FIELDS["price"]),
        )
    return [(messages.name, messages) for messages in lines.select(**errors) if messages.count()]


def _mask_values(values: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `values` with null wherever `mask` is true."""
    return pl.select(pl.when(~mask).then(values)).to_series()
