"""Parse and validate the cells of a column.

Each `parse_*` and `validate_*` function returns a frame with one row per cell and two columns: `value`, and `error`,
which is null for a valid cell and otherwise a message that follows the field's name, such as "is not a number".
"""

import re

import msgspec
import polars as pl

from streams.common import limits
from streams.common.time import get_max_event_time
from streams.importer.fields import FieldSpec
from streams.importer.parsers.numbers import is_null_marker
from streams.schema.items import URL_PATTERN, Options
from streams.schema.status import CANCELLED_STATUS_PATTERN

FUTURE_TIME_ERROR = "is more than a day in the future"

_PADDING_CHARACTERS = " \t\r\n\0\xa0\u2007\u200b\u202f\u3000\ufeff"
_ESCAPE_PATTERN = r"""^(?:="(.*)"|'(\d+)|\\N)$"""  # ="0012" and '0012 keep zeros in a spreadsheet; \N is SQL's null
_ROUNDED_ID_PATTERN = r"^\d([.,]\d+)?[Ee]\+\d\d$"  # 5.12346E+12: a spreadsheet dropped digits, which merges ids
_LIST_PATTERN = r"""^\[["'].*["']\]$"""
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
_TRUE_FLAGS = ("true", "t", "yes", "y", "1", "test")

_value = pl.col("value")


def mark_error(condition: pl.Expr | pl.Series, message: str) -> pl.Expr:
    """Return an expression that is `message` where `condition` holds, and null elsewhere."""
    return pl.when(condition).then(pl.lit(message))


def trim_cells(texts: pl.Series) -> pl.Series:
    """Remove padding and spreadsheet escapes."""
    texts = texts.str.strip_chars(_PADDING_CHARACTERS)
    has_escapes = texts.str.contains(_ESCAPE_PATTERN).any()  # rare, and the replacement is slow
    return texts.str.replace(_ESCAPE_PATTERN, "${1}${2}") if has_escapes else texts


def has_float_suffixes(texts: pl.Series) -> bool:
    """Return whether every cell is an integer followed by ".0", as pandas writes an id column that has a null."""
    return all(sample.str.contains(r"^(([1-9]\d*|0)\.0)?$").all() for sample in (texts.head(100), texts))


def parse_texts(texts: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    """A blank cell is null."""
    error = mark_error(_value.str.len_chars() > spec.max_length, f"is over the limit of {spec.max_length:,} characters")
    return trim_cells(texts).to_frame("value").select(value=pl.when(_value != "").then(_value), error=error)


def parse_ids(texts: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    return add_errors(
        parse_texts(texts, spec),
        mark_error(_value.str.contains(_ROUNDED_ID_PATTERN), "was rounded by a spreadsheet; export it as text"),
        mark_error(_value.str.contains(_LIST_PATTERN), "is a list; give each of its entries a row"),
    )


def parse_urls(texts: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    is_invalid = ~_value.str.contains(URL_PATTERN)
    return add_errors(parse_texts(texts, spec), mark_error(is_invalid, "is not an absolute http or https URL"))


def parse_options(texts: pl.Series) -> pl.DataFrame:
    """The value is the JSON of `Options`. A cell has that JSON, or a list such as "size=M|color=Blue"."""
    values = pl.Series([_encode_options(cell) if cell else None for cell in trim_cells(texts)], dtype=pl.String)
    message = (
        f'is not like size=M|color=Blue or {{"size": "M"}}, with at most {limits.MAX_OPTIONS} entries '
        f"of {limits.MAX_ID_LENGTH} characters"
    )
    return _mark_unparsed_cells(texts, values, message)


def parse_statuses(texts: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    """The value is true if the status cancels the order. No status is an error."""
    return parse_texts(texts, spec).select(
        value=_value.str.to_lowercase().str.contains(CANCELLED_STATUS_PATTERN), error=pl.lit(None, pl.String)
    )


def parse_flags(texts: pl.Series) -> pl.DataFrame:
    """Any text but `_TRUE_FLAGS` is false and no error, because the column may have an unrelated meaning."""
    values = trim_cells(texts).str.to_lowercase().str.strip_suffix(".0").is_in(_TRUE_FLAGS)
    return values.to_frame("value").with_columns(error=pl.lit(None, pl.String))


def parse_booleans(texts: pl.Series) -> pl.DataFrame:
    values = trim_cells(texts).str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    return _mark_unparsed_cells(texts, values, "is not true or false", allow_null_markers=False)


def parse_lists(texts: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    # Polars builds a list column much faster from JSON than from Python lists.
    encoded = pl.Series(
        [msgspec.json.encode(_split_list(cell)).decode() for cell in texts.fill_null("")], dtype=pl.String
    )
    max_entry_length = _value.list.eval(pl.element().str.len_chars()).list.max()
    error = pl.coalesce(
        mark_error(_value.list.len() > spec.max_entry_count, f"is over the limit of {spec.max_entry_count:,} entries"),
        mark_error(max_entry_length > spec.max_length, f"has an entry over the limit of {spec.max_length} characters"),
    )
    return encoded.str.json_decode(pl.List(pl.String)).to_frame("value").with_columns(error=error)


def validate_quantities(cells: pl.Series, numbers: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    """Check the `numbers` parsed from `cells`. Only a blank cell means that the quantity is missing."""
    return add_errors(
        _mark_unparsed_cells(cells, numbers, "is not a number", allow_null_markers=False),
        mark_error(_value.is_nan(), "is not a number"),
        check_range(_value, spec),
        mark_error(_value.abs() * limits.QUANTITY_SCALE <= 0.5, "is zero"),
    )


def validate_numbers(cells: pl.Series, numbers: pl.Series, spec: FieldSpec) -> pl.DataFrame:
    """Check the `numbers` parsed from `cells`. NaN and null markers such as "N/A" are null."""
    return add_errors(_mark_unparsed_cells(cells, numbers.fill_nan(None), "is not a number"), check_range(_value, spec))


def validate_times(cells: pl.Series, times: pl.Series) -> pl.DataFrame:
    """Check the UTC `times` parsed from `cells`."""
    start, end = (pl.datetime(year, 1, 1, time_zone="UTC") for year in (limits.FIRST_YEAR, limits.LAST_YEAR + 1))
    message = f"is outside the limit of years {limits.FIRST_YEAR} to {limits.LAST_YEAR}"
    return add_errors(
        _mark_unparsed_cells(cells, times, "is not a date"),
        mark_error((_value < start) | (_value >= end), message),
        mark_error(_value.dt.epoch("us") > get_max_event_time(), FUTURE_TIME_ERROR),
    )


def check_range(number: pl.Expr, spec: FieldSpec) -> pl.Expr:
    """Return the error for a `number` outside the bounds of `spec`."""
    message = (
        f"is not within ±{spec.maximum}" if spec.kind == "coordinate" else f"is over the limit of {spec.maximum:,}"
    )
    low_messages = {0: "is negative", -spec.maximum: message}
    return pl.coalesce(
        mark_error(number > spec.maximum, message),
        mark_error(number < spec.minimum, low_messages.get(spec.minimum, f"is under the limit of {spec.minimum:,}")),
    )


def add_errors(parsed: pl.DataFrame, *errors: pl.Expr) -> pl.DataFrame:
    """Give each cell of `parsed` that has no error yet the first of `errors` that is not null."""
    return parsed.with_columns(pl.coalesce("error", *errors))


def _mark_unparsed_cells(
    cells: pl.Series, values: pl.Series, message: str, *, allow_null_markers: bool = True
) -> pl.DataFrame:
    """Return `values`, with the error `message` for each text in `cells` that is not blank but has a null value."""
    if cells.dtype != pl.String:
        return values.to_frame("value").with_columns(error=pl.lit(None, pl.String))
    unparsed = cells.filter(values.is_null()).drop_nulls().unique()
    invalid = [cell for cell in unparsed if cell.strip() and not (allow_null_markers and is_null_marker(cell))]
    return values.to_frame("value").with_columns(error=mark_error(cells.is_in(invalid), message))


def _encode_options(cell: str) -> str | None:
    """Return None if `cell` is invalid."""
    try:
        if cell.startswith("{"):  # a struct column has null for the options that only other rows have
            options = {name: value for name, value in msgspec.json.decode(cell).items() if value is not None}
        else:
            pairs = (entry.split("=", 1) for entry in _split_list(cell) or ())
            options = {name.strip(): value.strip() for name, value in pairs}
        return msgspec.json.encode(msgspec.convert(options, Options)).decode()
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None


def _split_list(cell: str) -> list[str] | None:
    """Parse a JSON array or a Python list literal, or else split `cell` at the first of | ; and , that it contains."""
    cell = cell.strip()
    try:
        return [str(entry) for entry in msgspec.json.decode(cell, type=list[str | int])]
    except msgspec.MsgspecError:
        separator = next((candidate for candidate in "|;" if candidate in cell), ",")
    if cell.startswith("['") and cell.endswith("']"):  # as pandas writes a list
        return re.findall(r"'([^']*)'", cell)
    return [entry.strip() for entry in cell.split(separator) if entry.strip()] or None
