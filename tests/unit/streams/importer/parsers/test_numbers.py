import random

import polars as pl
import pytest

from streams.common.errors import DataError
from streams.importer.parsers.numbers import parse_number, parse_number_column


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[("2", 2), ("2.0", 2), ("2,0", 2), (" 2 ", 2), ("+2", 2), ("２", 2), ("2.", 2), ("2 pcs", 2), ("0.5 kg", 0.5)],
        *[(".5", 0.5), (",5", 0.5), ("-.5", -0.5), ("$.50", 0.5), ("0.125", 0.125), ("0,125", 0.125), ("1e3", 1000)],
        *[("1,234.5", 1234.5), ("1.234,5", 1234.5), ("1 234,5", 1234.5), ("1\u202f234", 1234), ("1’234.5", 1234.5)],
        *[("1,234,567", 1234567), ("1.234.567", 1234567), ("12,34,567.5", 1234567.5), ("1234.567", 1234.567)],
        *[("$9.50", 9.5), ("9,50 €", 9.5), ("R$ 9,50", 9.5), ("EUR 9.50", 9.5), ("Rs. 950", 950), ("9,50 kr.", 9.5)],
        *[("-3", -3), ("−3", -3), ("(3)", -3), ("3-", -3), ("-$3", -3), ("$-3", -3), ("($3.00)", -3), ("12,- €", 12)],
    ],
)
def test_number_formats_are_parsed(text, number):
    assert parse_number_column(pl.Series([text])).to_list() == [number]


@pytest.mark.parametrize(
    "text",
    ["two", "", "inf", "NaN", "1,2,3", "1.2.3", "1 2", "3-4", "--3", "(3", "5%", "2k", "500 g", "A7", "1:30", "1/2"],
)
def test_invalid_number_is_none(text):
    assert parse_number(text) is None


def test_decimal_mark_is_inferred_from_column():
    assert parse_number_column(pl.Series(["1.234", "9.5", None, "x"])).to_list() == [1.234, 9.5, None, None]
    assert parse_number_column(pl.Series(["1.234", "9,5"])).to_list() == [1234, 9.5]
    with pytest.raises(DataError, match='price "1,234" may have decimals or thousands'):
        parse_number_column(pl.Series("price", ["1,234", "7"]))


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")])
def test_formatted_amounts_round_trip(separator, mark):
    rng = random.Random(0)
    amounts = [rng.randrange(-(10 ** rng.randint(1, 11)), 10**8) / 100 for _ in range(300)]
    texts = [f"{amount:,.2f}".translate({ord(","): separator, ord("."): mark}) for amount in amounts]
    assert parse_number_column(pl.Series(texts)).to_list() == amounts
