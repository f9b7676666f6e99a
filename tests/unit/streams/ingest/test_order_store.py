"""The graph and the totals are a function of the set of active orders."""

import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.aggregates.graph import WEIGHT_SCALE
from streams.common.config import AggregationConfig
from streams.schema.record import SHARD_COUNT, get_shard
from streams.storage.blocks import get_graph_tables
from tests.support.counting import (
    compute_expected_counts,
    generate_corrections,
    generate_events,
    read_counts,
    shuffle_with_duplicates,
)
from tests.support.shops import (
    build_snapshot,
    encode_events,
    load_local_snapshot,
    make_order,
    open_ingest_client,
)


def make_refund(refund_id, order_id, item, quantity=1, time="2026-05-01T10:00:00Z"):
    return make_order(order_id, {"item_id": item, "quantity": quantity}, time=time, refund_id=refund_id)


def read_edges(snapshot):
    return read_counts(snapshot)["edges"]


@settings(max_examples=8)
@given(seed=st.integers(0, 10_000))
def test_any_shuffle_repetition_batching_and_compaction_gives_the_same_state(seed):
    events, rng = generate_events(60, seed, day_count=70), random.Random(seed)
    records = encode_events(shuffle_with_duplicates(events, seed, duplicate_ratio=rng.random()))
    with tempfile.TemporaryDirectory() as directory:
        with open_ingest_client(Path(directory)) as (client, order_store):
            while records:
                size = rng.choice([1, 7, 40])
                client.write_orders(records[:size], "test")
                order_store.compactor.compact_shards(rng.sample(range(SHARD_COUNT), rng.randrange(4)))
                records = records[size:]
        snapshot, in_order = load_local_snapshot(Path(directory)), build_snapshot(events)
        assert read_counts(snapshot) == compute_expected_counts(events)
        assert snapshot.lines.equals(in_order.lines)
        assert snapshot.catalog.equals(in_order.catalog)
        assert sorted(snapshot.graph.weights) == sorted(in_order.graph.weights)


def test_refund_before_the_order_is_applied_later_in_the_orders_month():
    snapshot = build_snapshot([make_refund("r", "1", "b"), make_order("1", "a", "b", "c")])
    assert read_edges(snapshot) == {("a", "c"): 1}
    assert snapshot.graph.weights.tolist() == [WEIGHT_SCALE // 2]
    assert snapshot.read_totals("community").rows() == [(2026 * 12 + 2, "unknown", 2.0, 1)]


def test_refunds_are_a_set_and_are_floored_at_zero():
    purchase = make_order("1", {"item_id": "a", "quantity": 3}, "b")
    events = [
        purchase,
        make_refund("r1", "1", "a"),
        make_refund("r1", "1", "a"),
        make_refund("r2", "1", "b", 9),
        make_refund("r3", "1", "z"),
    ]
    assert build_snapshot(events).counts == {"orders": 1, "items": 1, "units": 2, "rejected": 0}


def test_a_stale_version_after_a_newer_one_changes_nothing():
    newer = make_order("1", "a", "c", updated_at="2026-03-02T10:00:00Z")
    assert read_edges(build_snapshot([newer, make_order("1", "a", "b")])) == {("a", "c"): 1}


@pytest.mark.parametrize("is_reversed", [False, True])
def test_on_a_tie_a_cancellation_wins(is_reversed):
    events = [make_order("1", "a", "b"), {"order_id": "1", "time": "2026-03-01T10:00:00Z", "status": "cancelled"}]
    assert build_snapshot(events[::-1] if is_reversed else events).counts["orders"] == 0


def test_corrections_take_effect_and_survive_a_redelivery_of_everything(tmp_path):
    events = generate_events(80, day_count=70)
    events += generate_corrections(events)
    with open_ingest_client(tmp_path) as (client, order_store):
        client.write_orders(encode_events(events), "test")
        order_store.compactor.compact_shards(range(SHARD_COUNT // 2))
        report = client.submit_orders(encode_events(shuffle_with_duplicates(events)), "test")
    assert set(report.outcome_counts) == {"unchanged", "outdated"}
    assert read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts(events)


def test_the_report_counts_new_changed_unchanged_and_outdated_orders(tmp_path):
    orders = [make_order(str(number), "a") for number in range(200)]
    corrected = [make_order(str(number), {"item_id": "a", "quantity": 2}) for number in range(200)]
    with open_ingest_client(tmp_path) as (client, _):
        reports = [client.submit_orders(encode_events(events), "test") for events in (orders, corrected)]
        mixed = [make_order("other", "a"), orders[0], corrected[1], corrected[2], make_order("invalid")]
        report = client.submit_orders(encode_events(mixed), "test")
    assert [report.outcome_counts for report in reports] == [{"new": 200}, {"changed": 200}]
    assert (report.accepted_count, report.outcome_counts) == (4, {"new": 1, "outdated": 1, "unchanged": 2})
    assert load_local_snapshot(tmp_path).counts["units"] == 401


def test_a_shopify_order_with_the_refund_is_reported_as_one_order(tmp_path):
    line_item = {"id": 1, "sku": "a", "quantity": 2}
    refund = {"id": 9, "refund_line_items": [{"line_item_id": 1, "quantity": 1}]}
    order = {"id": 7, "created_at": "2026-03-01T10:00:00Z", "line_items": [line_item], "refunds": [refund]}
    with open_ingest_client(tmp_path) as (client, _):
        assert client.submit_orders(encode_events([order]), "test") == (1, [], {"new": 1})


def test_a_negative_line_lowers_totals_only():
    snapshot = build_snapshot([make_order("1", {"item_id": "a", "quantity": 5}, "b", {"item_id": "c", "quantity": -2})])
    assert read_edges(snapshot) == {("a", "b"): 1}
    assert snapshot.counts["units"] == 4


def test_an_order_over_the_size_limit_counts_in_totals_and_makes_no_edges():
    snapshot = build_snapshot(
        [make_order("1", *"abcd"), make_order("2", *"abca")], config=AggregationConfig(max_items=3)
    )
    assert read_edges(snapshot) == {("a", "b"): 1, ("a", "c"): 1, ("b", "c"): 1}
    assert snapshot.counts["orders"] == 2


def test_an_order_repeated_after_the_month_left_the_window_adds_no_edges(tmp_path):
    config, old = AggregationConfig(window_months=2), make_order("old", "a", "b", time="2020-01-05T00:00:00Z")
    recent = [
        make_order(f"{month}-{n}", "c", "d", time=f"2026-{month:02}-01") for month in range(1, 7) for n in range(24)
    ]
    with open_ingest_client(tmp_path, config) as (client, order_store):
        for batch in ([old], recent, [old]):
            client.write_orders(encode_events(batch), "test")
            order_store.compactor.compact_shards()
    assert read_edges(load_local_snapshot(tmp_path, config)) == {("c", "d"): 3 * 24}
    assert load_local_snapshot(tmp_path, config).counts["orders"] == len(recent) + 1
    assert read_edges(load_local_snapshot(tmp_path, AggregationConfig(window_months=100))) == {
        ("a", "b"): 1,
        ("c", "d"): len(recent),
    }


def test_one_misdated_order_does_not_move_the_window(tmp_path):
    events = [
        *(make_order(str(n), "a", "b", time="2006-03-01T10:00:00Z") for n in range(30)),
        make_order("typo", "a", "b", time="2026-03-01T10:00:00Z"),
    ]
    with open_ingest_client(tmp_path) as (client, order_store):
        client.write_orders(encode_events(events), "test")
        order_store.compactor.compact_shards()
    snapshot = load_local_snapshot(tmp_path)
    assert snapshot.month == 2006 * 12 + 2
    assert read_edges(snapshot)["a", "b"] >= 30


def test_graphs_that_misdated_orders_pushed_out_of_the_window_are_rebuilt(tmp_path):
    config = AggregationConfig(window_months=2)
    order_ids = [str(number) for number in range(900) if get_shard(b"%d" % number) == 0]
    orders = [make_order(order_id, "a", "b", time="2011-03-01T10:00:00Z") for order_id in order_ids[:30]]
    misdated = [make_order(order_id, "c", "d", time="2021-03-01T10:00:00Z") for order_id in order_ids[30:]]
    with open_ingest_client(tmp_path, config) as (client, order_store):
        for events in (orders, misdated, [order | {"status": "cancelled"} for order in misdated]):
            client.write_orders(encode_events(events), "test")
            order_store.compactor.compact_shards()
        assert order_store.state.read_manifest(0, config).first_month > 2011 * 12 + 2
    with open_ingest_client(tmp_path, config) as (_, order_store):
        assert 2011 * 12 + 2 in get_graph_tables(order_store.state.read_manifest(0, config).tables)
    assert read_edges(load_local_snapshot(tmp_path, config)) == {("a", "b"): 30}


def test_a_changed_config_rebuilds_the_aggregates(tmp_path):
    with open_ingest_client(tmp_path) as (client, order_store):
        client.write_orders(encode_events([make_order("1", "a", time="2026-03-31T23:30:00Z", region="N")]), "test")
        order_store.compactor.compact_shards()
    config, in_april = (
        AggregationConfig(time_zone="Europe/Berlin", region_as_community=True),
        [(2026 * 12 + 3, "N", 1.0, 1)],
    )
    assert load_local_snapshot(tmp_path, config).read_totals("community").rows() == in_april
    with open_ingest_client(tmp_path, config):
        assert load_local_snapshot(tmp_path, config).read_totals("community").rows() == in_april


def test_disk_usage_does_not_grow_with_the_number_of_changes(tmp_path):
    with open_ingest_client(tmp_path) as (client, order_store):
        sizes = []
        for minute in range(60):
            client.write_orders(
                encode_events([make_order("1", "a", f"b{minute}", updated_at=f"2026-03-02T10:{minute:02}:00Z")]), "test"
            )
            order_store.compactor.compact_shards()
            tables = [
                table
                for shard in range(SHARD_COUNT)
                for table in order_store.state.read_manifest(shard, AggregationConfig()).tables.values()
            ]
            sizes.append(sum(block.size for blocks in tables for block in blocks))
    assert max(sizes[30:]) < 5 * sizes[0]
    assert read_edges(load_local_snapshot(tmp_path)) == {("a", "b59"): 1}
