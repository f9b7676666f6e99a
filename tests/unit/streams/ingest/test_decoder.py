import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streams.common import limits
from streams.ingest.decoder import EventDecoder, encode_topic_event
from streams.schema.fields import LINE_FIELDS
from streams.schema.record import decode_record
from tests.support.shops import (
    encode_events,
    make_order,
    to_line_table,
)


def decode_events(*events, time_zone="UTC"):
    return EventDecoder(time_zone).decode_batch(encode_events(events), lambda index: f"row {index}")


def get_records(batch):
    return [decode_record(record) for _, record, _ in batch.orders]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (b"\xff\xfe", "not valid JSON"),
        (b"[" * 100_000, "Expected object"),
        (make_order("1"), "lines: an order or a refund needs at least one"),
        (make_order("1", "a", time="yesterday"), "time: not an ISO 8601 time"),
        (make_order("1", "a", time="0001-01-01T00:00:00Z"), "time: outside the limit of years 1971 to 2199"),
        (make_order("1", "a", time="2162-01-01"), "time: more than a day in the future"),
        (make_order("1", "a", updated_at="2162-01-01"), "updated_at: more than a day in the future"),
        (make_order("1", "a", time="2162-01-01", refund_id="r"), "time: more than a day in the future"),
        (make_order("1", time="2162-01-01", status="cancelled"), "time: more than a day in the future"),
        (make_order("x" * 257, "a"), "order_id: over the length limit of 256"),
        (make_order("1", {"item_id": "a", "quantity": 1e9}), "lines[0].quantity: over the limit of"),
        (make_order("1", {"item_id": "a", "quantity": "NaN"}), "lines[0].quantity"),
        (make_order("1", {"item_id": "a", "price": -1}), "lines[0].price"),
        (make_order("1", *["a"] * (limits.MAX_LINES + 1)), "lines: over the length limit of 10000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_becomes_a_dead_letter_and_the_others_are_decoded(event, reason):
    batch = decode_events(make_order("before", "a"), event, make_order("after", "a"))
    assert [record.order_id for record in get_records(batch)] == ["before", "after"]
    (dead_letter,) = batch.dead_letters
    assert reason in dead_letter.reason
    assert dead_letter.source == "row 1"


def test_a_time_may_lead_the_wall_clock_by_one_day():
    times = {hours: (datetime.now(UTC) + timedelta(hours=hours)).isoformat() for hours in (23, 25)}
    batch = decode_events(*(make_order(hours, "a", time=time) for hours, time in times.items()))
    assert [record.order_id for record in get_records(batch)] == ["23"]


@pytest.mark.parametrize(
    ("fields", "is_cancelled"),
    [
        *(({"status": status}, True) for status in ("refunded", " Voided ", "FAILED", "canceled_by_user", "wc-failed")),
        *(({"status": status}, False) for status in ("paid", "partially_refunded", "cancellation requested", "")),
        *(({"test": value}, True) for value in (True, 1, "true")),
        *(({"test": value}, False) for value in (False, 0, "false", "variant B", None)),
    ],
)
def test_a_status_or_the_test_flag_cancels_an_order(fields, is_cancelled):
    (record,) = get_records(decode_events(make_order("1", "a", **fields)))
    assert record.version.cancelled == is_cancelled


def test_a_refund_with_a_status_stays_a_refund_and_a_test_refund_is_ignored():
    batch = decode_events(
        *(make_order("1", "a", refund_id="r", **extra) for extra in ({"status": "refunded"}, {"test": 1}))
    )
    assert [(record.version, len(record.refunds)) for record in get_records(batch)] == [(None, 1)]
    assert not batch.dead_letters


@pytest.mark.parametrize("mode", ["event", "table", "replace"])
def test_the_orders_topic_keeps_the_merge_options(mode):
    batch = EventDecoder("UTC").decode_batch(encode_events([make_order("1", "a")]), str, mode)
    assert decode_events(encode_topic_event(batch.events[0], batch.orders[0][2])).orders == batch.orders


def test_a_number_and_the_digits_are_one_id_and_other_spellings_are_not():
    (record,) = get_records(decode_events(make_order(7, 12, "12", "0012", "1E5", "NA")))
    assert record.order_id == "7"
    assert [line.item_id for line in record.version.lines] == ["12", "12", "0012", "1E5", "NA"]


def test_a_time_without_an_offset_is_in_the_shops_zone():
    batch = decode_events(
        make_order("1", "a", time="2026-07-01T12:00:00"),
        make_order("2", "a", time="2026-07-01T10:00:00Z"),
        time_zone="Europe/Berlin",
    )
    local, utc = get_records(batch)
    assert local.version.time == utc.version.time


def test_neither_a_record_nor_a_dead_letter_keeps_personal_data():
    personal = {"email": "ann@example.org", "customer": {"name": "Ann Lee"}}
    batch = decode_events(
        make_order("1", {"item_id": "a", **personal}, **personal),
        make_order("2", {"item_id": "", **personal}, **personal),
    )
    retained = (
        batch.orders[0][1] + encode_topic_event(batch.events[0], batch.orders[0][2]) + repr(batch.dead_letters).encode()
    )
    assert batch.dead_letters[0].record["order_id"] == "2"
    assert b"ann@" not in retained
    assert b"Ann Lee" not in retained


values = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=5), st.lists(st.text(max_size=2))
)
line_fields = st.sampled_from(list(LINE_FIELDS))
order_fields = st.sampled_from(["order_id", "time", "updated_at", "status", "refund_id", "region", "currency"])


@given(st.dictionaries(order_fields, values, max_size=2), st.dictionaries(line_fields, values, max_size=2))
@example({"order_id": 2**70, "time": None}, {})
def test_whatever_the_decoder_accepts_can_be_stored_and_counted(fields, line):
    batch = decode_events(json.dumps(make_order("1", {"item_id": "a"} | line) | fields).encode())
    assert msgspec.msgpack.encode(batch.dead_letters)
    assert len(batch.orders) + len(batch.dead_letters) == 1
    assert len(to_line_table(get_records(batch))) <= 1
