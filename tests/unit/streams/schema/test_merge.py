"""Which version of an order wins, and what the merge reports."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from streams.common.time import DAY
from streams.ingest.decoder import EventDecoder
from streams.schema.merge import MAX_DIGEST_COUNT, merge_records
from streams.schema.record import MergeOptions, decode_record, encode_record
from tests.support.counting import iter_active_orders
from tests.support.shops import encode_events, make_order

RESTORED = MergeOptions(is_restored=True)


class StoredOrder:
    def __init__(self, *events):
        self.encoded = None
        self.merge_events(*events)

    def merge_events(self, *events, mode="event"):
        """Return the outcome of each event."""
        batch = EventDecoder("UTC").decode_batch(encode_events(events), str, mode)
        assert not batch.dead_letters
        return [self.merge_record(record, options) for _, record, options in batch.orders]

    def merge_record(self, record, options):
        self.encoded, outcome = merge_records(self.encoded, record, options)
        return outcome

    @property
    def version(self):
        return decode_record(self.encoded).version

    @property
    def item_id(self):
        """The item of the current version, or None if the order is cancelled."""
        return None if self.version.cancelled else self.version.lines[0].item_id


def format_hour(hour):
    return f"2026-03-01T{hour:02}:00:00Z"


def make_version(item_id, hour=10, updated_hour=None, **fields):
    """Return a version with one item, or a cancellation if `item_id` is None."""
    fields |= {"updated_at": format_hour(updated_hour)} if updated_hour else {}
    fields |= {} if item_id else {"status": "cancelled"}
    return make_order("1", *filter(None, [item_id]), time=format_hour(hour), **fields)


def make_refund(quantity, hour=12):
    return make_order("1", {"item_id": "a", "quantity": quantity}, time=format_hour(hour), refund_id="r")


@pytest.mark.parametrize(
    ("versions", "expected_outcomes", "expected_item_id"),
    [
        ([("a",), ("b",), ("a",), ("b",)], "changed outdated unchanged", "b"),
        ([("a", 10, 12), ("b", 10, 12), ("a", 10, 12)], "changed outdated", "b"),
        ([("a", 10, 12), ("b", 10, 11), ("c",), ("a",)], "outdated outdated unchanged", "a"),
        ([("a", 10, 11), ("b", 10, 12), ("a", 10, 13)], "changed changed", "a"),
        ([("a", 11), ("b", 10), ("c", 12)], "outdated changed", "c"),
        ([("a", 11, 11), ("b", 10, 10)], "outdated", "a"),
        ([("a",), (None,), ("a",), ("b",), ("c", 15)], "changed outdated outdated outdated", None),
        ([("a", 10, 12), (None,), ("b", 10, 11), ("c", 10, 12)], "changed outdated outdated", None),
        ([("a", 10, 12), (None,), ("a", 10, 13), (None,)], "changed changed outdated", "a"),
        ([(None, 10, 11), (None,), ("a", 12, 12), (None,)], "unchanged changed outdated", "a"),
        ([("a", 10, 12), (None, 11, 11), (None, 10, 12)], "outdated changed", None),
    ],
)
def test_a_sequence_of_versions(versions, expected_outcomes, expected_item_id):
    order = StoredOrder()
    assert order.merge_events(*(make_version(*version) for version in versions)) == ["new", *expected_outcomes.split()]
    assert order.item_id == expected_item_id


@pytest.mark.parametrize(
    ("first", "second", "mode"),
    [
        (("a", 10), ("a", 9), "event"),
        (("a", 10, 12), ("a", 9, 11), "event"),
        (("a", 10), ("b", 9), "table"),
        (("a", 10, 10), ("a", 9, 9), "table"),
        (("a", 10, 14), ("a", 9, 12), "table"),  # daylight saving time began between the two times
    ],
)
def test_another_time_zone_corrects_an_order_once(first, second, mode):
    order, first, second = StoredOrder(), make_version(*first), make_version(*second)
    assert order.merge_events(first, second, first, mode=mode) == ["new", "changed", "outdated"]
    assert order.version == StoredOrder(second).version


def test_a_table_does_not_override_a_later_updated_at():
    order = StoredOrder(make_version("a", 10, 12))
    assert order.merge_events(make_version("b"), make_version("c", 9, 11), mode="table") == ["outdated"] * 2


def test_another_sequence_of_lines_is_stored_and_reported_as_unchanged():
    order = StoredOrder(make_order("1", "a", "b"))
    assert order.merge_events(make_order("1", "b", "a")) == ["unchanged"]
    assert order.item_id == "b"


def test_a_refund_is_corrected_like_a_version():
    order = StoredOrder(make_version("a"), make_refund(1))
    assert order.merge_events(make_refund(3), make_refund(2), make_refund(3)) == ["changed", "changed", "outdated"]
    assert order.merge_events(make_refund(4, hour=11)) == ["outdated"]
    assert order.merge_events(make_refund(4, hour=11), make_refund(2), mode="table") == ["changed", "outdated"]
    assert [refund.lines for refund in decode_record(order.encoded).refunds] == [[("a", 4_000)]]


@pytest.mark.parametrize("later", [("b",), ("b", 10, 12), (None,), (None, 10, 12)])
def test_replace_returns_to_an_earlier_content_and_is_applied_once(later):
    order = StoredOrder(make_version("a"), make_version(*later))
    [(_, *replacement)] = EventDecoder("UTC").decode_batch(encode_events([make_version("a")]), str, "replace").orders
    assert order.merge_record(*replacement) == "changed"
    assert order.merge_events(make_version(*later), make_version("c")) == ["outdated", "changed"]
    assert order.merge_record(*replacement) == "outdated"
    assert order.item_id == "c"


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_lines_only_version_keeps_the_time_and_labels(is_reversed):
    events = [make_version("a", region="N", currency="EUR"), make_version("b", 15, lines_only=True, currency="USD")]
    order = StoredOrder(*(events[::-1] if is_reversed else events))
    assert order.merge_events(*events) == ["outdated", "unchanged"]
    assert order.version == StoredOrder(make_version("b", 10, 15, region="N", currency="USD")).version
    order.merge_events(make_version(None, 16), make_version("c", 17, 17, lines_only=True))
    assert order.item_id is None


def create_future_order(event, *field_names):
    """Return an order as format 2 stored it, with `field_names` a century too late."""
    order = StoredOrder(event)
    version = replace(order.version, **dict.fromkeys(field_names, order.version.time + 36_500 * DAY))
    order.encoded = encode_record(replace(decode_record(order.encoded), version=version))
    return order


@pytest.mark.parametrize("field_names", [("time", "updated_at"), ("updated_at",)])
@pytest.mark.parametrize("version", [("b",), ("b", 10, 12), (None,), (None, 10, 12)])
def test_a_stored_future_version_is_superseded_and_is_not_restored(field_names, version):
    order = create_future_order(make_version("a"), *field_names)
    backup = order.encoded
    assert order.merge_events(make_version(*version)) == ["changed"]
    assert order.merge_record(backup, RESTORED) == "outdated"
    assert order.merge_events(make_version("c", 10, 13)) == ["changed"]


def test_a_future_cancellation_is_revived_only_by_a_recent_updated_at():
    order = create_future_order(make_version(None), "updated_at")
    recent = make_version("b", updated_at=(datetime.now(UTC) - timedelta(hours=1)).isoformat())
    assert order.merge_events(make_version("a"), make_version("a", 10, 12), recent) == ["outdated"] * 2 + ["changed"]


def test_an_order_without_corrections_has_the_layout_of_format_1():
    order = StoredOrder(make_version("a", 10, 11), make_refund(1), make_version("b", 10, 12), make_version("c"))
    assert order.encoded.startswith(b"\x94\x01")  # an array of four elements, with tag 1


def test_the_history_is_bounded_and_a_backup_from_before_it_stays_outdated():
    order = StoredOrder(make_version("first"))
    backup = order.encoded
    order.merge_events(*(make_version(f"i{number}") for number in range(3 * MAX_DIGEST_COUNT)))
    assert len(decode_record(order.encoded).history.digests) == MAX_DIGEST_COUNT
    assert order.merge_record(backup, RESTORED) == "outdated"
    assert merge_records(backup, order.encoded, RESTORED) == (order.encoded, "changed")


@pytest.mark.parametrize("correction", [("b",), ("b", 9), (None,)])
def test_a_backup_with_an_unknown_version_does_not_undo_a_correction(correction):
    order = StoredOrder(make_version(*correction))
    assert order.merge_record(StoredOrder(make_version("a")).encoded, RESTORED) == "outdated"


def generate_versions(rng):
    """Return distinct versions of one order and of one refund, with many ties."""
    versions = [
        make_version(rng.choice([f"i{number}"] * 3 + [None]), 10, rng.choice([None, None, 11, 12, 13]))
        for number in range(rng.randint(1, 8))
    ]
    return rng.sample(events := versions + [make_refund(number + 1) for number in range(rng.randrange(3))], len(events))


def test_the_winner_is_that_of_the_reference_and_no_redelivery_changes_it():
    for seed in range(300):
        events = generate_versions(rng := random.Random(seed))
        order = StoredOrder(*events)
        expected_item_ids = [lines[0]["item_id"] for _, lines in iter_active_orders(events)]
        assert [order.item_id] == (expected_item_ids or [None]), seed
        merged = order.encoded
        assert set(order.merge_events(*rng.choices(events, k=20))) <= {"unchanged", "outdated"}, seed
        assert order.encoded == merged, seed


def test_backups_restored_in_any_order_give_the_newest_state():
    for seed in range(300):
        rng, order, backups = random.Random(seed), StoredOrder(), []
        events = generate_versions(rng)
        for event in events + rng.choices(events, k=4):
            order.merge_events(event, mode=rng.choice(["event", "event", "table", "replace"]))
            backups.append(order.encoded)
        restored = StoredOrder()
        for backup in rng.sample(backups, len(backups)):
            restored.merge_record(backup, RESTORED)
            assert merge_records(order.encoded, backup, RESTORED)[0] == order.encoded, seed
        assert restored.version == order.version, seed
        assert decode_record(restored.encoded).refunds == decode_record(order.encoded).refunds, seed
