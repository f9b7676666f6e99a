import pytest

from streams.common import limits
from streams.common.errors import DataError
from streams.importer.parsers import column_parser
from tests.support.imports import CSV_HEADER, run_import, write_file


def test_date_order_is_inferred_from_all_rows_or_set_by_option(tmp_path):
    ambiguous_rows = CSV_HEADER + "1,01/02/2026,A,1,5\n" * 30_000
    assert run_import(write_file(tmp_path, ambiguous_rows + "2,02/13/2026,A,1,5")).get_lines("time") == [
        ("2026-02-13 00:00:00",)
    ]
    path = write_file(tmp_path, CSV_HEADER + "1,01/01/2026,A,1,5\n2,01/02/2026,A,1,5")
    with pytest.raises(DataError, match=r'row 3: time "01/02/2026" may have .* --date-order dmy'):
        run_import(path)
    assert run_import(path, date_order="dmy").get_lines("time")[1] == ("2026-02-01 00:00:00",)
    with pytest.raises(DataError, match=r"row 2.* has the day first, but .*row 3.* has the month first"):
        run_import(write_file(tmp_path, CSV_HEADER + "1,13/02/2026,A,1,5\n2,02/13/2026,A,1,5"))


def test_date_order_option_contradicting_file_raises(tmp_path):
    with pytest.raises(DataError, match=r"row 3.* has the day first; leave out --date-order mdy"):
        run_import(write_file(tmp_path, CSV_HEADER + "1,01/02/2026,A,1,5\n2,13/02/2026,A,1,5"), date_order="mdy")


def test_leading_two_digit_year_is_not_parsed_as_day(tmp_path):
    path = write_file(tmp_path, CSV_HEADER + "1,26-03-01,A,1,5\n2,26-03-02,A,1,5")
    with pytest.raises(DataError, match=r"the day or the year first; .*--date-order ymd"):
        run_import(path)
    assert run_import(path, date_order="ymd").get_lines("time") == [("2026-03-01 00:00:00",), ("2026-03-02 00:00:00",)]


def test_decimal_mark_is_inferred_from_table_or_set_by_option(tmp_path):
    assert run_import(write_file(tmp_path, CSV_HEADER + '1,2026-03-01,A,1.234,"9,50"')).get_lines() == [
        ("1", "A", 1234)
    ]
    assert run_import(write_file(tmp_path, CSV_HEADER + "1,2026-03-01,A,1.234,9.50")).get_lines() == [("1", "A", 1.234)]
    path = write_file(tmp_path, CSV_HEADER + "1,2026-03-01,A,1.234,9")
    with pytest.raises(DataError, match=r'row 2: quantity "1.234" may mean 1.234 or 1234; .* --decimal point'):
        run_import(path)
    assert run_import(path, decimal="comma").get_lines() == [("1", "A", 1234)]


def test_prices_in_secondary_currency_are_excluded_from_catalog(tmp_path):
    with_symbols = CSV_HEADER + "1,2026-03-01,A,1,$5\n1,2026-03-01,B,1,$6\n2,2026-03-02,A,1,€900"
    with_currency_column = (
        "order_id,time,item_id,price,currency\n1,2026-03-01,A,5,usd\n1,2026-03-01,B,6,USD\n2,2026-03-02,A,900,JPY"
    )
    for text in (with_symbols, with_currency_column):
        catalog = run_import(write_file(tmp_path, text)).snapshot.catalog
        assert (catalog["price"] / limits.MONEY_SCALE).to_list() == [5, 6]


def test_float_suffix_is_removed_only_if_all_ids_have_it(tmp_path):
    assert run_import(
        write_file(tmp_path, CSV_HEADER + "7.0,2026-03-01,12.0,2.0,5\n7.0,2026-03-01,,1,5")
    ).get_lines() == [("7", "12", 2)]
    text = CSV_HEADER + "7.0,2026-03-01,2.0,1,5\n7,2026-03-01,2.1,1,5"
    assert run_import(write_file(tmp_path, text)).get_lines() == [("7", "2.1", 1), ("7.0", "2.0", 1)]


@pytest.mark.parametrize(("text", "remark"), [("11/02/2026", "day first"), ("02/11/2026", "month first")])
def test_date_order_that_gives_future_dates_is_excluded(tmp_path, monkeypatch, text, remark):
    monkeypatch.setattr(column_parser, "get_max_event_time", lambda: 1_772_323_200_000_000)  # 2026-03-01
    result = run_import(write_file(tmp_path, f"{CSV_HEADER}1,{text},A,1,5"))
    assert result.get_lines("time") == [("2026-02-11 00:00:00",)]
    assert f"{remark}, because the other order gives dates in the future" in result.sources[0].field_sources["time"]
