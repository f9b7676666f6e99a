"""Parse numbers in locale-specific formats, such as 1,234.50, 1.234,50 € and (3)."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from streams.common.errors import DataError

NULL_MARKERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-")

_NUMBER_PATTERN = re.compile(
    r"(?P<bracket>\()?(?P<leading_sign>[-+])?(?P<prefix>[a-z]{2}\.|R[a-z]\.|[^\d.,()+-]{1,4})?(?P<inner_sign>-)?"
    r"(?P<digits>[.,]?\d[\d.,']*)(?P<exponent>[eE][-+]?\d{1,3})?(?P<trailing_sign>-)?(?P<suffix>[^\d.,()+-]{1,6}\.?)?"
    r"(?P<final_sign>-)?(?(bracket)\))"
)
_SIGN_GROUPS = ("bracket", "leading_sign", "inner_sign", "trailing_sign", "final_sign")
_DIGIT_PATTERNS = {  # by decimal mark; digits are grouped in threes, or in twos above the last three as in India
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{separator}']\d{{2,3}})*[{separator}']\d{{3}})(?:[{mark}](\d*))?")
    for mark, separator in (".,", ",.")
}
_CURRENCY_CODES = {"€": "EUR", "£": "GBP", "US$": "USD", "R$": "BRL", "₹": "INR"}
_CURRENCY_NAME_PATTERN = re.compile(r"[A-Z]{3}|(?i:kr|zł|kč|ft|fr|rs|rp|rm|r|lei|руб|円|元)")
_QUANTITY_UNIT_PATTERN = re.compile(r"(?i)x|pcs?|ea|each|units?|kg")
_MAX_NUMBER_LENGTH = 64


@dataclass(frozen=True)
class ParsedNumber:
    values: dict[str, float]  # by decimal mark ("." or ","), for each mark with which the text is valid
    currency: str | None  # an ISO code, or a symbol that several currencies share

    @property
    def is_ambiguous(self) -> bool:
        return len(set(self.values.values())) > 1

    def get_value(self, decimal_mark: str | None) -> float:
        """Return the value with `decimal_mark`, or with the other mark if only that is valid."""
        return self.values[decimal_mark] if decimal_mark in self.values else next(iter(self.values.values()))


def parse_number(text: str) -> ParsedNumber | None:
    """Return None if `text` is not a number."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("’", "'")
    text = re.sub(r"(?<=\d) (?=\d)", "'", text.strip()).replace(" ", "")
    text = re.sub(r"(?<=\d)[.,][-–]", "", text)  # "12,-" means 12.00
    if len(text) > _MAX_NUMBER_LENGTH or not (match := _NUMBER_PATTERN.fullmatch(text)):
        return None
    affixes = [affix.rstrip(".") for affix in match.group("prefix", "suffix") if affix]
    symbols = [affix for affix in affixes if not _QUANTITY_UNIT_PATTERN.fullmatch(affix)]
    minus_signs = [sign for sign in match.group(*_SIGN_GROUPS) if sign and sign != "+"]
    if len(minus_signs) > 1 or not all(map(_is_currency, symbols)):
        return None
    values = {}
    for mark, pattern in _DIGIT_PATTERNS.items():
        if digits := pattern.fullmatch(match["digits"]):
            integer_part = re.sub(r"\D", "", digits[1])
            values[mark] = float(
                f"{'-' if minus_signs else ''}0{integer_part}.{digits[3] or 0}{match['exponent'] or ''}"
            )
    currency = _CURRENCY_CODES.get(symbols[-1], symbols[-1]) if symbols else None
    return ParsedNumber(values, currency) if values else None


def is_null_marker(text: str) -> bool:
    """Return whether `text` is a conventional notation for a missing value, such as "N/A"."""
    return text.strip().lower() in NULL_MARKERS


def parse_distinct_numbers(texts: pl.Series) -> dict[str, ParsedNumber]:
    """Return text -> number for each distinct value of `texts` that is a number, in sorted order."""
    return {text: number for text in texts.drop_nulls().unique().sort() if (number := parse_number(text))}


def infer_decimal_marks(numbers: Iterable[ParsedNumber]) -> set[str]:
    """Return each decimal mark that is the only valid one for some of `numbers`."""
    return {next(iter(number.values)) for number in numbers if len(number.values) == 1}


def convert_to_floats(texts: pl.Series, numbers: dict[str, ParsedNumber], decimal_mark: str | None) -> pl.Series:
    """Replace each of `texts` by the value of its entry in `numbers`, or by null if it has none."""
    values = {text: number.get_value(decimal_mark) for text, number in numbers.items()}
    return pl.Series(texts.name, [values.get(text) for text in texts], pl.Float64)


def parse_number_column(column: pl.Series) -> pl.Series:
    """Return `column` as floats, with null for a cell that is not a number. All cells decide what "1,234" means."""
    if column.dtype.is_numeric():
        return column.cast(pl.Float64)
    numbers = parse_distinct_numbers(texts := column.cast(pl.String))
    marks = infer_decimal_marks(numbers.values())
    if len(marks) != 1 and (ambiguous_text := next((text for text in numbers if numbers[text].is_ambiguous), None)):
        raise DataError(
            f'{column.name} "{ambiguous_text}" may have decimals or thousands; write it without a thousands separator'
        )
    return convert_to_floats(texts, numbers, min(marks, default=None))


def _is_currency(text: str) -> bool:
    return bool(_CURRENCY_NAME_PATTERN.fullmatch(text)) or any(unicodedata.category(char) == "Sc" for char in text)
