import numpy as np
import polars as pl
import pytest

from models.common.monthly import MAX_HISTORY_MONTHS, ForecastMonths, MonthlyArrays, find_forecast_months
from streams.common.errors import InsufficientDataError
from streams.common.time import format_month, parse_month
from tests.support.shops import build_snapshot, make_order

JANUARY = parse_month("2021-01")


def make_daily_orders(*months, days=range(1, 29)):
    """Return one order per day in each of `months`, which are offsets from January 2021."""
    dates = [f"{format_month(JANUARY + month)}-{day:02}" for month in months for day in days]
    return [make_order(date, "a", time=f"{date}T12:00:00Z") for date in dates]


def find_month_offsets(orders, target=None):
    """Return the complete months and the target month, as offsets from January 2021."""
    months = find_forecast_months(build_snapshot(orders), None if target is None else JANUARY + target)
    return [month - JANUARY for month in months.complete], months.target - JANUARY


def test_watermark_month_is_the_target_and_is_not_complete():
    assert find_month_offsets(make_daily_orders(0, 1, 2)) == ([0, 1], 2)


def test_explicit_target_includes_only_earlier_months():
    assert find_month_offsets(make_daily_orders(0, 1, 2), target=3) == ([0, 1, 2], 3)
    assert find_month_offsets(make_daily_orders(0, 1, 2), target=1) == ([0], 1)


def test_first_month_that_starts_late_is_partial():
    assert find_month_offsets(make_daily_orders(0, days=range(18, 29)) + make_daily_orders(1, 2, 3)) == ([1, 2], 3)


def test_monthly_sums_dated_at_month_end_are_all_complete():
    assert find_month_offsets(make_daily_orders(0, 1, 2, days=[28]), target=3) == ([0, 1, 2], 3)


@pytest.mark.parametrize("month", [-600, -30, -2])
def test_misdated_early_order_does_not_start_the_history(month):
    assert find_month_offsets(make_daily_orders(month, days=[1]) + make_daily_orders(0, 1, 2)) == ([0, 1], 2)


def test_misdated_future_order_does_not_move_the_target():
    assert find_month_offsets(make_daily_orders(0, 1, 2) + make_daily_orders(40, days=[1])) == ([0, 1], 2)


def test_seasonal_shop_keeps_the_months_before_a_gap():
    assert find_month_offsets(make_daily_orders(0, 1, 12, 13)) == ([0, 1, 12], 13)


def test_history_length_is_bounded():
    expected = list(range(70 - MAX_HISTORY_MONTHS, 70)), 70
    assert find_month_offsets(make_daily_orders(*range(70), days=[1]), target=70) == expected


@pytest.mark.parametrize("orders", [[], make_daily_orders(0)])
def test_shop_without_a_complete_month_raises(orders):
    with pytest.raises(InsufficientDataError, match="orders"):
        find_month_offsets(orders)


@pytest.fixture
def arrays_with_gap():
    rows = [(10, "b", "x", 1.0, 1), (11, "a", "y", -2.0, 0), (13, "a", "x", 3.0, 2), (14, "b", "y", 4.0, 1)]
    target_row = (15, "c", "z", 9.0, 1)
    totals = pl.DataFrame([*rows, target_row], ["month", "region", "category", "units", "orders"], orient="row")
    return MonthlyArrays.from_totals(totals, "region", "category", ForecastMonths(15, (10, 11, 13, 14)))


def test_gap_keeps_the_index_and_negative_units_are_clipped(arrays_with_gap):
    assert arrays_with_gap.months.is_complete.tolist() == [True, True, False, True, True]
    assert arrays_with_gap.months.gap_names == ["0001-01"]
    assert arrays_with_gap.units.reshape(5, 4).tolist() == [[0, 0, 1, 0], [0] * 4, [0] * 4, [3, 0, 0, 0], [0, 0, 0, 4]]


def test_forecast_table_has_one_row_per_cell(arrays_with_gap):
    table = arrays_with_gap.build_forecast_table(units=np.array([[1, 2], [3, 4]]))
    assert table.columns == ["month", "region", "category", "units"]
    assert table.rows()[1:3] == [("0001-04", "a", "y", 2), ("0001-04", "b", "x", 3)]
