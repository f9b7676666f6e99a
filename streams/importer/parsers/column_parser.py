"""Parse the columns of one table, after inferring its date order and decimal marks from all of its cells."""

import re
from collections.abc import Callable, Mapping

import polars as pl

from streams.common.errors import DataError
from streams.common.time import get_max_event_time
from streams.importer.fields import FieldSpecs
from streams.importer.options import DateOrder, ImportOptions
from streams.importer.parsers import cells
from streams.importer.parsers.numbers import (
    ParsedNumber,
    convert_to_floats,
    infer_decimal_marks,
    parse_distinct_numbers,
)
from streams.importer.parsers.times import find_date_order_examples, parse_times

_DATE_ORDER_DESCRIPTIONS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_SHARED_SYMBOL_CODES = {"$": "USD", "¥": "JPY"}  # used only if the column also has another currency symbol
_TYPED_NUMBER_PATTERN = re.compile(r"-?\d+\.\d*[1-9]")  # the text form of a JSON, Parquet or Excel number


class ColumnParser:
    """Parses columns that are named after `fields`.

    `texts` holds, by field, the distinct cells of each text column; for times, a sample with every ambiguous date.
    `locate_cell(field, text)` names the table and the first row with that cell, for error messages.
    """

    def __init__(
        self,
        fields: FieldSpecs,
        texts: Mapping[str, pl.Series],
        options: ImportOptions,
        has_typed_cells: bool,
        locate_cell: Callable[[str, str], str],
    ) -> None:
        self.format_remarks: dict[str, str] = {}  # by field: the inferred format, for the import report
        self._fields, self._options = fields, options
        self._has_typed_cells, self._locate_cell = has_typed_cells, locate_cell
        self._numbers = {
            name: parse_distinct_numbers(texts[name]) for name in texts if fields[name].kind in ("number", "coordinate")
        }
        self._date_order = self._infer_date_order({name: texts[name] for name in texts if fields[name].kind == "time"})

    def parse_column(self, column: pl.Series) -> pl.DataFrame:
        """Return the `value` and `error` of each cell of `column`."""
        spec = self._fields[column.name]
        if spec.is_label and cells.has_float_suffixes(column):
            column = column.str.strip_suffix(".0")
        match spec.kind:
            case "time":
                return cells.validate_times(column, parse_times(column, self._date_order, self._options.time_zone))
            case "number" | "coordinate":
                validate = cells.validate_quantities if column.name == "quantity" else cells.validate_numbers
                return validate(column, self._parse_numbers(column) if column.dtype == pl.String else column, spec)
            case "id":
                return cells.parse_ids(column, spec)
            case "status":
                return cells.parse_statuses(column, spec)
            case "flag":
                return cells.parse_flags(column)
            case "list":
                return cells.parse_lists(column, spec)
            case "url":
                return cells.parse_urls(column, spec)
            case "options":
                return cells.parse_options(column)
            case "boolean":
                return cells.parse_booleans(column)
        return cells.parse_texts(column.str.to_uppercase() if column.name == "currency" else column, spec)

    def extract_currencies(self, prices: pl.Series) -> pl.Series | None:
        """Return the currency code for each text in `prices`, or None if the symbols identify no currency."""
        symbols = {text: number.currency for text, number in self._numbers[prices.name].items() if number.currency}
        distinct_symbols = set(symbols.values())
        if not symbols or (len(distinct_symbols) == 1 and not min(distinct_symbols).isupper()):
            return None
        codes = {text: _SHARED_SYMBOL_CODES.get(symbol, symbol.upper()) for text, symbol in symbols.items()}
        return prices.replace_strict(codes, default=None, return_dtype=pl.String)

    def _parse_numbers(self, texts: pl.Series) -> pl.Series:
        numbers = self._numbers[texts.name]
        if texts.name == "quantity":
            numbers = {text: number for text, number in numbers.items() if not number.currency}
        decimal_mark = self._infer_decimal_mark(texts.name, numbers)
        if decimal_mark == "," and any("," in text for text in numbers):
            self.format_remarks[texts.name] = "decimal comma"
        return convert_to_floats(texts, numbers, decimal_mark)

    def _infer_decimal_mark(self, field: str, numbers: dict[str, ParsedNumber]) -> str | None:
        """Infer the mark from the `numbers` of `field`, or else from those of all fields. Raise if it is ambiguous."""
        if self._fields[field].kind == "coordinate":  # degrees have no thousands separator
            return "," if any("," in text for text in numbers) else "."
        if self._options.decimal:
            return _DECIMAL_MARKS[self._options.decimal]
        ambiguous_texts = [text for text, number in numbers.items() if number.is_ambiguous]
        table_numbers = (number for column in self._numbers.values() for number in column.values())
        marks = infer_decimal_marks(numbers.values()) or infer_decimal_marks(table_numbers)
        if self._has_typed_cells and any(map(_TYPED_NUMBER_PATTERN.fullmatch, ambiguous_texts)):
            marks.add(".")
        if len(marks) == 1 or not ambiguous_texts:
            return min(marks, default=None, key=".,".index)
        alternatives = " or ".join(f"{numbers[ambiguous_texts[0]].get_value(mark):.15g}" for mark in ".,")
        raise DataError(
            f"{self._describe_cell(field, ambiguous_texts[0])} may mean {alternatives}; "
            "name the decimal mark with --decimal point or --decimal comma"
        )

    def _infer_date_order(self, columns: dict[str, pl.Series]) -> DateOrder:
        """Infer the order from the time `columns`. Raise if it is ambiguous or contradicts `options.date_order`."""
        examples = {
            kind: (name, text) for name in columns for kind, text in find_date_order_examples(columns[name]).items()
        }
        date_orders: list[DateOrder] = [order for order in ("dmy", "mdy") if order in examples]
        advice = "say which with --date-order dmy or --date-order mdy"
        remark = ""

        def describe_example(kind: str) -> str:
            return self._describe_cell(*examples[kind])

        if requested := self._options.date_order:
            if requested != "ymd" and date_orders and requested not in date_orders:
                raise DataError(
                    f"{describe_example(date_orders[0])} has the {_DATE_ORDER_DESCRIPTIONS[date_orders[0]]}; "
                    f"leave out --date-order {requested}"
                )
            date_orders = [requested]
        elif len(date_orders) == 2:
            raise DataError(
                f"{describe_example('dmy')} has the day first, "
                f"but {describe_example('mdy')} has the month first; {advice}"
            )
        elif date_orders and "ymd" in examples:
            raise DataError(
                f"{describe_example('ymd')} may have the day or the year first; {advice.replace('mdy', 'ymd')}"
            )
        elif "either" in examples:
            if not date_orders:
                date_orders = [order for order in ("dmy", "mdy") if not self._has_future_times(columns, order)]
                if len(date_orders) != 1 or "ymd" in examples:
                    raise DataError(f"{describe_example('either')} may have the day or the month first; {advice}")
                remark = ", because the other order gives dates in the future"
        elif date_orders and self._has_typed_cells and _is_partly_converted(columns[examples[date_orders[0]][0]]):
            raise DataError(
                f"{describe_example(date_orders[0])} is text among date cells, so a spreadsheet may have swapped their "
                f"day and month; export the file again, or pass --date-order {date_orders[0]} if they are right"
            )
        if date_orders and examples:
            self.format_remarks["time"] = _DATE_ORDER_DESCRIPTIONS[date_orders[0]] + remark
        return date_orders[0] if date_orders else "dmy"

    def _has_future_times(self, columns: dict[str, pl.Series], date_order: DateOrder) -> bool:
        times = pl.concat(parse_times(texts, date_order, self._options.time_zone) for texts in columns.values())
        return (times.dt.epoch("us") > get_max_event_time()).any()

    def _describe_cell(self, field: str, text: str) -> str:
        return f'{self._locate_cell(field, text)}: {field} "{text}"'


def _is_partly_converted(texts: pl.Series) -> bool:
    """Return whether `texts` has ISO dates, all with a day of at most 12.

    A spreadsheet set to the opposite date order converts exactly those texts to date cells, with day and month swapped.
    """
    days = texts.str.extract(r"^\d{4}-\d\d-([0-9]{2})").drop_nulls().cast(pl.Int8)
    return len(days) > 0 and (days <= 12).all()
