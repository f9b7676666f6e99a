import json
import random
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from streams.common import limits
from streams.common.errors import DataError
from streams.importer.fields import ORDER_FIELDS
from tests.support.imports import CSV_HEADER, run_import, write_file


def test_each_invalid_row_is_rejected_with_row_number_and_reason(tmp_path):
    reasons_by_row = {
        "1,2026-03-01,B,two,5": 'quantity "two" is not a number',
        "1,2026-03-01,B,1e9,5": 'quantity "1e9" is over the limit of 100,000,000',
        "1,2026-03-01,B,1,-5": 'price "-5" is negative',
        "1,2026-03-01,B,1,free": 'price "free" is not a number',
        "1,2026-02-30,B,1,5": 'time "2026-02-30" is not a date',
        "1,1926-03-01,B,1,5": 'time "1926-03-01" is outside the limit of years 1971 to 2199',
        "2,,B,1,5": "time is missing",
        ",2026-03-01,B,1,5": "order_id is missing",
        "1,2026-03-01, ,1,5": "item_id is missing",
        f"1,2026-03-01,{'x' * 257},1,5": f'item_id "{"x" * 40}..." is over the limit of 256 characters',
        "5.12346E+12,2026-03-01,B,1,5": 'order_id "5.12346E+12" was rounded by a spreadsheet; export it as text',
        "5E+12,2026-03-01,B,1,5": 'order_id "5E+12" was rounded by a spreadsheet; export it as text',
        "1,2026-03-01,['B'],1,5": "item_id \"['B']\" is a list; give each of its entries a row",
        "1,2026-03-01,B,1,5,50": "the row has more cells than the header",
        '1,2026-03-01,"B,1,"5': "the row has a stray quote or an overlong cell",
        "Total,,,9,45": "time is missing",
    }
    result = run_import(
        write_file(
            tmp_path, "Sales\n\n" + CSV_HEADER + "1,2026-03-01,A,1,5\n" + "\n".join(reasons_by_row) + "\n1,,Z,,n/a"
        )
    )
    assert result.reasons == dict(enumerate(reasons_by_row.values(), 5))
    assert result.get_lines("item_id", "time", "price") == [
        ("A", "2026-03-01 00:00:00", 5),
        ("Z", "2026-03-01 00:00:00", None),
    ]
    assert result.summary.row_count == len(reasons_by_row) + 2
    assert "1 row (row 21) with no quantity" in result.summary.warnings[0]


def test_typed_columns_are_validated():
    lines = pl.DataFrame({"order_id": 1, "time": datetime(2026, 3, 1), "item_id": list("ABCD")})
    result = run_import(
        lines.with_columns(
            quantity=pl.Series([1.0, float("nan"), float("inf"), 1]), price=pl.Series([float("nan"), 1, 1, 1e12])
        )
    )
    assert result.get_lines("item_id", "price") == [("A", None)]
    assert sorted(result.reasons) == [2, 3, 4]


@pytest.mark.parametrize("time", [pl.Series([2**62]).cast(pl.Datetime("ms")), pl.Series([date(9999, 12, 31)])])
def test_typed_time_outside_year_range_is_rejected(time):
    result = run_import(pl.DataFrame({"order_id": [1], "time": time, "item_id": ["A"]}), time_zone="America/Lima")
    assert "outside the limit of years" in result.reasons[1]


def test_nested_json_object_is_rejected_and_omitted_from_dead_letter(tmp_path):
    row = {"order_id": 1, "time": "2026-03-01", "item_id": "A", "region": {"street": "Larkspur Lane"}}
    (dead_letter,) = run_import(write_file(tmp_path, json.dumps(row))).dead_letters
    assert dead_letter["reason"] == "the row's region is an object, not text or a number"
    assert "Larkspur" not in str(dead_letter)


def test_order_over_line_limit_counts_all_rows_as_rejected():
    ids = ["big"] * (limits.MAX_LINES + 1) + ["small"]
    result = run_import(pl.DataFrame({"order_id": ids, "time": datetime(2026, 3, 1), "item_id": "A"}))
    assert result.get_lines() == [("small", "A", 1)]
    assert list(result.summary.rejection_counts.values()) == [limits.MAX_LINES + 1]
    assert result.summary.row_count == len(ids)
    assert "limit of 10000" in result.reasons[1]


def test_shipped_row_of_cancelled_order_gives_warning(tmp_path):
    rows = (
        "1,2026-03-01,A,Shipped\n1,2026-03-01,B,Cancelled by buyer\n1,2026-03-01,C,\n2,2026-03-01,A,partially_refunded"
    )
    result = run_import(write_file(tmp_path, "order_id,time,item_id,status\n" + rows))
    assert result.get_lines() == [("2", "A", 1)]
    assert "1 row (row 2) not cancelled" in result.summary.warnings[0]


def test_labels_differing_only_in_case_stay_distinct_with_warning(tmp_path):
    result = run_import(write_file(tmp_path, CSV_HEADER + "1,2026-03-01,a7,1,5\n1,2026-03-01,A7,1,5"))
    assert result.get_lines("item_id") == [("A7",), ("a7",)]
    assert '"A7" and "a7"' in result.summary.warnings[0]


@pytest.mark.parametrize("seed", range(12))
def test_every_row_is_counted_with_random_invalid_cells(tmp_path, seed):
    rng = random.Random(seed)
    valid_cells = {
        "order_id": "1",
        "time": "2026-03-01",
        "item_id": "A",
        "quantity": "2",
        "price": "9.5",
        "status": "paid",
    }
    edge_case_cells = [
        "",
        " ",
        "-1",
        "0",
        "1e999",
        "€3",
        "9999-12-31",
        "13/1/2026",
        "cancelled",
        "[1]",
        "\0",
        "é" * 3000,
        "2",
    ]
    names = [name for name in ORDER_FIELDS if name in ("order_id", "time", "item_id") or rng.random() < 0.4]
    paths = [tmp_path / "a.csv", tmp_path / "b.parquet"][: rng.randint(1, 2)]
    for path in paths:
        cells = {
            name: [rng.choice(edge_case_cells) if rng.random() < 0.2 else valid_cells.get(name) for _ in range(30)]
            for name in names
        }
        rows = pl.DataFrame(cells, dict.fromkeys(names, pl.String))
        rows.write_csv(path) if path.suffix == ".csv" else rows.write_parquet(path)
    summary = (result := run_import(*paths, time_zone="Asia/Tokyo", date_order="dmy")).summary
    assert summary.row_count == 30 * len(paths)
    assert summary.rejection_counts.total() == len(result.dead_letters)
    assert min(summary.outcome_counts.values(), default=0) >= 0


def test_time_column_without_valid_date_raises_before_rejecting_rows(tmp_path):
    with pytest.raises(DataError, match="--column time="):
        run_import(write_file(tmp_path, CSV_HEADER + "1,week 9,A,1,5\n" * 200))


def test_rows_more_than_a_day_in_the_future_are_rejected(tmp_path):
    times = [datetime.now(UTC) + timedelta(hours=hours) for hours in [*range(25, 1_125), 23]]
    rows = "".join(f"{index},{time:%F %T},A,1,5\n" for index, time in enumerate(times))
    result = run_import(write_file(tmp_path, CSV_HEADER + rows))
    assert result.get_lines("order_id") == [("1100",)]
    assert sorted(result.reasons) == list(range(2, 1_102))
    assert result.reasons[2] == f'time "{times[0]:%F %T}" is more than a day in the future'
    assert result.summary.time_range[1] <= times[-1]
