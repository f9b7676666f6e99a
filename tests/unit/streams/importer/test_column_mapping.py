import pytest

from streams.common.errors import ConfigError, DataError
from tests.support.imports import run_import, write_file


def test_header_remarks_about_time_zone_and_unit_apply(tmp_path):
    path = write_file(tmp_path, "Order,Created (UTC),SKU,Price (cents)\n1,2026-03-01 10:00,A,950")
    assert run_import(path, time_zone="Asia/Tokyo").get_lines("time", "price") == [("2026-03-01 10:00:00", None)]


def test_amazon_item_price_is_line_total(tmp_path):
    text = "amazon-order-id\tpurchase-date\tsku\tquantity\titem-price\n1\t2026-03-01T10:00:00+00:00\tA\t4\t10.00"
    assert run_import(write_file(tmp_path, text)).get_lines("quantity", "price") == [(4, 2.5)]


def test_columns_can_be_overridden_or_disabled(tmp_path):
    path = write_file(tmp_path, "Beleg,Datum,Artikel,Country,Name\n1,2026-03-01,A,DE,Ada")
    with pytest.raises(DataError, match=r"no order id column among Beleg, Datum.*--column order_id="):
        run_import(path)
    with pytest.raises(DataError, match='no column "Bon"'):
        run_import(path, columns={"order_id": "Bon"})
    with pytest.raises(ConfigError, match='"colour" is not one of'):
        run_import(path, columns={"colour": "Name"})
    result = run_import(path, columns={"order_id": "beleg", "time": "Datum", "item_id": "Artikel", "region": ""})
    assert result.get_lines("order_id", "item_id", "title", "region") == [("1", "A", None, "unknown")]
    assert result.sources[0].unused_columns == ["Country", "Name"]


def test_separate_time_of_day_and_line_total_are_combined(tmp_path):
    result = run_import(write_file(tmp_path, "Order,Date,Time,SKU,Qty,Line total\n1,13/03/2026,2:05 pm,A,4,10"))
    assert result.get_lines("time", "price") == [("2026-03-13 14:05:00", 2.5)]


@pytest.mark.parametrize("header", ["State,Note", "Order state,Note", "State,Status", "Payment status,Status"])
def test_column_of_statuses_cancels_and_is_not_region(tmp_path, header):
    text = f"order_id,time,item_id,Country,{header}\n1,2026-03-01,A,DE,complete,ok\n2,2026-03-01,A,DE, Canceled,fraud"
    assert run_import(write_file(tmp_path, text)).get_lines("order_id", "region") == [("1", "DE")]


@pytest.mark.parametrize(("state", "region"), [("processing", "unknown"), ("New York", "New York"), ("", "unknown")])
def test_state_column_is_classified_by_values(tmp_path, state, region):
    path = write_file(tmp_path, f"order_id,time,item_id,state\n1,2026-03-01,A,{state}")
    assert run_import(path).get_lines("region") == [(region,)]


def test_status_in_region_column_gives_warning(tmp_path):
    path = write_file(tmp_path, "order_id,time,item_id,province\n1,2026-03-01,A,canceled")
    assert '--column "status=province"' in run_import(path).summary.warnings[0]
    assert run_import(path, columns={"status": "province"}).get_lines() == []


def test_item_column_is_required_unless_all_rows_are_cancellations(tmp_path):
    with pytest.raises(DataError, match="no item id column"):
        run_import(write_file(tmp_path, "order_id,time,Artikel,status\n1,2026-03-01,A,paid\n2,2026-03-01,A,voided"))


def test_test_column_keeps_whole_order_from_counting(tmp_path):
    rows = "1,2026-03-01,A,TRUE\n1,2026-03-01,B,\n2,2026-03-01,A,false\n3,2026-03-01,A,variant b\n4,2026-03-01,A,"
    result = run_import(write_file(tmp_path, f"order_id,time,item_id,Is test\n{rows}"))
    assert result.get_lines("order_id") == [("2",), ("3",), ("4",)]
    assert +result.summary.outcome_counts == {"accepted": 3, "ignored": 2}
    assert result.summary.warnings == []
