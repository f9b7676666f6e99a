import json
from itertools import permutations

import pytest

from streams.adapters.events import convert_external_event
from streams.adapters.shopify import verify_webhook_signature
from streams.common.errors import DataError
from tests.support.imports import FIXTURE_DIRECTORY, run_import, write_file

EXPORT, ORDER, REFUND = (FIXTURE_DIRECTORY / f"shopify_{name}" for name in ("orders.csv", "order.json", "refund.json"))
FIRST, SECOND, SIXTH = "5001000000001", "5001000000002", "5001000000006"
OTHER_LINES = [(SECOND, "0042", 3), (SECOND, "SHIRT-M", 1), (SIXTH, "0042", 1)]


def convert_fixture(path=ORDER, **changes):
    return [
        json.loads(event)
        for event in convert_external_event(json.dumps(json.loads(path.read_text()) | changes).encode())
    ]


def test_the_export_counts_paid_and_pending_orders_only():
    result = run_import(EXPORT)
    assert result.get_lines() == [(FIRST, "SHIRT-L", 1), (FIRST, "SHIRT-M", 2), (FIRST, "Straw hat", 1), *OTHER_LINES]
    fields = "item_id", "time", "price", "region", "currency", "merchant"
    assert ("Straw hat", "2026-04-03 19:27:43", 18.5, "US-CA", "USD", "Sunny Co") in result.get_lines(*fields)
    assert +result.summary.outcome_counts == {"accepted": 6, "cancelled": 6}
    assert result.reasons == {13: 'quantity "two" is not a number'}
    assert result.summary.warnings == []


def test_the_export_and_the_json_agree_on_every_field():
    fields = "order_id", "item_id", "time", "price", "title", "region", "currency", "merchant", "tags"
    assert run_import(ORDER).get_lines(*fields) == [
        line for line in run_import(EXPORT).get_lines(*fields) if line[0] == FIRST
    ]


@pytest.mark.parametrize("import_order", list(permutations([EXPORT, ORDER, REFUND])))
def test_export_and_webhooks_count_order_and_refund_once(tmp_path, import_order):
    for path in import_order:
        result = run_import(path, data_directory=tmp_path)
    assert result.get_lines() == [(FIRST, "SHIRT-L", 1), (FIRST, "SHIRT-M", 1), (FIRST, "Straw hat", 1), *OTHER_LINES]


def test_rounded_ids_fall_back_to_order_names(tmp_path):
    text = EXPORT.read_text()
    for digit in range(1, 7):
        text = text.replace(f"500100000000{digit}", "5.001E+12")
    result = run_import(write_file(tmp_path, text))
    assert {line[0] for line in result.get_lines()} == {"#1001", "#1002", "#1006"}
    assert "count twice" in result.summary.warnings[0]


@pytest.mark.parametrize(
    "change", [{"financial_status": "voided"}, {"financial_status": "refunded"}, {"cancelled_at": "2026-04-10"}]
)
def test_voided_refunded_or_cancelled_order_is_cancellation(change):
    assert [event["status"] for event in convert_fixture(**change)] == ["cancelled"]


def test_refund_without_lines_is_ignored():
    assert convert_fixture(REFUND, refund_line_items=[]) == []


def write_webhook(directory, **changes):
    return write_file(directory, json.dumps(json.loads(ORDER.read_text()) | changes), "webhook.json")


@pytest.mark.parametrize("status", ["refunded", "voided"])
@pytest.mark.parametrize("is_webhook_first", [True, False])
def test_export_with_reversed_payment_supersedes_earlier_webhook(tmp_path, status, is_webhook_first):
    export = write_file(tmp_path, EXPORT.read_text().replace(",paid,", f",{status},", 1))
    for path in (ORDER, export) if is_webhook_first else (export, ORDER):
        result = run_import(path, data_directory=tmp_path)
    assert result.get_lines() == OTHER_LINES


def test_old_export_does_not_revive_order_that_webhook_cancelled(tmp_path):
    run_import(write_webhook(tmp_path, financial_status="refunded"), data_directory=tmp_path)
    result = run_import(EXPORT, data_directory=tmp_path)
    assert result.get_lines() == OTHER_LINES
    assert result.summary.order_outcome_counts["outdated"] == 1


def test_test_flag_and_bogus_gateway_keep_order_from_counting(tmp_path):
    assert run_import(write_webhook(tmp_path, test=True)).get_lines() == []
    text = """Name,Created at,Lineitem quantity,Lineitem name,Payment Method
        #1,2026-03-01,1,Hat,(for testing) Bogus Gateway
        #1,2026-03-01,1,Scarf,
        #2,2026-03-01,1,Hat,Shopify Payments"""
    result = run_import(write_file(tmp_path, text))
    assert result.get_lines() == [("#2", "Hat", 1)]
    assert +result.summary.outcome_counts == {"accepted": 1, "ignored": 2}


def test_gift_card_flags_set_category(tmp_path):
    line_items = [{"sku": "G", "quantity": 1, "gift_card": True}, {"sku": "E", "quantity": 1, "gift_card": False}]
    lines = convert_fixture(line_items=line_items, refunds=[])[0]["lines"]
    assert [line.get("category") for line in lines] == ["Gift card", None]
    text = """Name,Created at,Lineitem quantity,Lineitem name,Lineitem requires shipping,Lineitem taxable
        #1,2026-03-01,1,Treat - $25.00,false,false
        #1,2026-03-01,1,E-book,false,false
        #1,2026-03-01,1,Socks for $5,true,false"""
    lines = run_import(write_file(tmp_path, text)).get_lines("item_id", "category")
    assert [item_id for item_id, category in lines if category == "Gift card"] == ["Treat - $25.00"]


def test_admin_api_order_list_is_imported(tmp_path):
    assert (
        run_import(write_file(tmp_path, f'{{"orders": [{ORDER.read_text()}]}}')).get_lines()
        == run_import(ORDER).get_lines()
    )


def test_invalid_order_error_names_field_but_not_value():
    with pytest.raises(DataError, match=r"Shopify: .*line_items\[0\].quantity") as error:
        convert_fixture(line_items=[{"quantity": "Quillfeather"}])
    assert "Quillfeather" not in str(error.value)
    with pytest.raises(DataError, match="not an order"):
        convert_fixture(abandoned_checkout_url="https://shop.example/recover")


def test_webhook_signature_is_verified_against_raw_body():
    body, signature = (
        b"what do ya want for nothing?",
        "W9zBRr9gdU5qBCQmCJV1x1oAPwidJzmDnexYuWTsOEM=",
    )  # RFC 4231, case 2
    assert verify_webhook_signature(body, signature, "Jefe")
    assert not verify_webhook_signature(body + b" ", signature, "Jefe")
    assert not any(
        verify_webhook_signature(body, invalid_signature, "Jefe")
        for invalid_signature in ("", "é", "\ud800", signature.lower())
    )
    assert not verify_webhook_signature(body, signature, "")
