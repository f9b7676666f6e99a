import json
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.adapters.events import convert_external_event
from streams.common.errors import DataError
from tests.support.imports import FIXTURE_DIRECTORY, run_import, write_file
from tests.support.shops import load_local_snapshot, open_ingest_client

CALLS = [json.loads(line) for line in (FIXTURE_DIRECTORY / "segment.jsonl").read_text().splitlines()]


def test_orders_are_completed_updated_refunded_and_cancelled():
    result = run_import(FIXTURE_DIRECTORY / "segment.jsonl")
    assert result.get_lines() == [("s1", "507", 1), ("s1", "TEA", 2), ("s2", "507", 2)]
    assert ("TEA", "Green tea", 4.5, "EUR") in result.get_lines("item_id", "title", "price", "currency")
    assert +result.summary.outcome_counts == {"accepted": 5, "returned": 1, "cancelled": 2, "ignored": 2}


def test_batch_converts_like_individual_calls():
    expected = [event for call in CALLS for event in convert_external_event(json.dumps(call).encode())]
    assert convert_external_event(json.dumps({"batch": CALLS}).encode()) == expected


def make_call(event, timestamp="2026-03-31T10:00:00Z", order_id="1", quantity=None, **properties):
    products = [{"product_id": "A", "quantity": quantity}] if quantity else None
    properties |= {"order_id": order_id, "products": products}
    return {"type": "track", "event": event, "timestamp": timestamp, "properties": properties}


def import_calls(directory, *calls):
    return run_import(write_file(directory, "\n".join(map(json.dumps, calls)), "calls.jsonl"))


@pytest.mark.parametrize(
    ("invalid_call", "reason"),
    [
        (make_call("Order Completed", order_id="2"), "has no properties.products"),
        (make_call("Order Completed", order_id="2", quantity="two"), "quantity"),
        (make_call("Order Completed", "soon", "2", 1), "not an ISO 8601 time"),
        (7, "object"),
    ],
)
def test_invalid_call_in_batch_is_one_dead_letter(tmp_path, invalid_call, reason):
    first, last = (make_call("Order Completed", order_id=order_id, quantity=1) for order_id in "13")
    batch = {"batch": [first, invalid_call, last]}
    with open_ingest_client(tmp_path) as (client, _):
        (dead_letter,) = client.submit_orders([json.dumps(batch).encode()], "test").dead_letters
    assert reason in dead_letter.reason
    assert load_local_snapshot(tmp_path).lines["order_id"].to_list() == ["1", "3"]

    result = import_calls(tmp_path, batch)
    assert result.get_lines() == [("1", "A", 1), ("3", "A", 1)]
    assert [dead_letter["source"].split("calls.jsonl ")[1] for dead_letter in result.dead_letters] == [
        "batch[1] of row 1"
    ]
    assert (result.summary.order_count, result.summary.row_count) == (2, 3)


COMPLETED = make_call("Order Completed", quantity=1, region="SP", currency="EUR")
UPDATED = make_call("Order Updated", "2026-04-02T10:00:00Z", quantity=2)


@pytest.mark.parametrize("calls", list(permutations([COMPLETED, UPDATED])))
def test_update_keeps_time_and_region(tmp_path, calls):
    lines = import_calls(tmp_path, *calls).get_lines("time", "region", "currency", "quantity")
    assert lines == [("2026-03-31 10:00:00", "SP", "EUR", 2)]


def test_update_does_not_revive_cancelled_order(tmp_path):
    cancelled = make_call("Order Cancelled", "2026-04-01T10:00:00Z")
    assert import_calls(tmp_path, COMPLETED, cancelled, UPDATED).get_lines() == []


@pytest.mark.parametrize(
    ("properties", "expected"),
    [({"total": 5}, [("1", "A", 1)]), ({"revenue": "5.00"}, [("1", "A", 1)]), ({"currency": "EUR"}, [])],
)
def test_refund_without_products_withdraws_order_only_without_amount(tmp_path, properties, expected):
    refunded = make_call("Order Refunded", "2026-04-01T10:00:00Z", **properties)
    assert import_calls(tmp_path, COMPLETED, refunded).get_lines() == expected


def test_order_with_test_property_does_not_count(tmp_path):
    assert import_calls(tmp_path, make_call("Order Completed", quantity=1, test=True)).get_lines() == []


def test_order_event_without_order_id_raises():
    with pytest.raises(DataError, match=r"has no properties\.order_id"):
        convert_external_event(json.dumps(CALLS[1] | {"properties": {"products": []}}).encode())


@pytest.mark.parametrize("record", [b"", b"[1]", b"\xff", b'{"order_id": 1}', b'{"type": []}', b"[" * 100_000])
def test_unrecognized_record_returns_none(record):
    assert convert_external_event(record) is None


KEYS = st.sampled_from(
    ["type", "event", "properties", "products", "batch", "order", "id", "line_items", "refund_line_items"]
)
SCALARS = st.none() | st.integers() | st.sampled_from(["track", "Order Completed", "Order Refunded", "", 1.5])


@settings(derandomize=True, deadline=None)
@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=8))
def test_arbitrary_json_is_converted_ignored_or_rejected(document):
    try:
        events = convert_external_event(json.dumps(document).encode())
    except DataError:
        return
    assert all("order_id" in json.loads(event) for event in events or [] if isinstance(event, bytes))
