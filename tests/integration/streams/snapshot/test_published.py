"""The object store and published snapshots, in a directory and on a mock S3 server on loopback."""

import pytest

from streams.common.config import AggregationConfig
from streams.common.errors import IncompleteSnapshotError, StateError, UnavailableError
from streams.schema.record import SHARD_COUNT
from streams.snapshot import published
from streams.snapshot.loader import load_snapshot
from streams.storage.object_store import ObjectStore
from tests.support.broker import find_free_port
from tests.support.counting import compute_expected_counts, generate_events, read_counts
from tests.support.s3 import create_s3_store, run_s3_server
from tests.support.shops import encode_events, open_ingest_client


@pytest.fixture(scope="module")
def s3_endpoint():
    with run_s3_server() as endpoint:
        yield endpoint


@pytest.fixture(params=["directory", "s3"])
def store(request, tmp_path, monkeypatch):
    return (
        ObjectStore(str(tmp_path / "store"))
        if request.param == "directory"
        else create_s3_store(monkeypatch, request.getfixturevalue("s3_endpoint"))
    )


def publish_shards(order_store, store, shards=range(SHARD_COUNT)):
    order_store.compactor.compact_shards()
    for shard in shards:
        published.publish_shard(
            store,
            shard,
            order_store.state.open_shard(shard, order_store.state.read_manifest(shard, AggregationConfig())),
        )


def test_put_if_absent_writes_once(store):
    assert [store.put_if_absent("a/b", b"first"), store.put_if_absent("a/b", b"second")] == [True, False]
    assert (store.get("a/b"), store.get("a/c"), list(store.list_objects("a"))) == (b"first", None, ["b"])


def test_a_job_needs_every_shard_and_takes_the_newest_snapshot_of_each(store, tmp_path):
    events = generate_events(40, day_count=20)
    with (
        open_ingest_client(tmp_path / "former") as (former_client, former),
        open_ingest_client(tmp_path / "owner") as (client, owner),
    ):
        former_client.write_orders(encode_events(events[:20]), "test")
        client.write_orders(encode_events(events[:20]), "test")
        client.write_orders(encode_events(events[20:]), "test")
        publish_shards(owner, store, range(SHARD_COUNT - 2))
        with pytest.raises(IncompleteSnapshotError, match="no snapshot of shards 10, 11"):
            load_snapshot(None, store, AggregationConfig())
        publish_shards(owner, store)
        publish_shards(former, store)
    assert read_counts(load_snapshot(None, store, AggregationConfig())) == compute_expected_counts(events)


def test_a_truncated_block_is_an_error_and_not_fewer_orders(tmp_path):
    store = ObjectStore(str(tmp_path / "store"))
    with open_ingest_client(tmp_path) as (client, order_store):
        client.write_orders(encode_events(generate_events(40, day_count=20)), "test")
        publish_shards(order_store, store)
    for block in (tmp_path / "store").glob("snapshots/00/" + "?" * 32):
        block.write_bytes(block.read_bytes()[:-8])
    with pytest.raises(StateError, match=r"block \w+ is damaged"):
        read_counts(load_snapshot(None, store, AggregationConfig()))


def test_replaced_snapshots_are_pruned(tmp_path, monkeypatch):
    store, events = ObjectStore(str(tmp_path / "store")), generate_events(150, day_count=20)
    monkeypatch.setattr(published, "RETENTION_SECONDS", 0.001)
    with open_ingest_client(tmp_path) as (client, order_store):
        for start in range(0, len(events), 50):
            client.write_orders(encode_events(events[start : start + 50]), "test")
            publish_shards(order_store, store)
    assert sum(name.endswith(".json") for name in store.list_objects("snapshots")) <= 2 * SHARD_COUNT
    assert read_counts(load_snapshot(None, store, AggregationConfig())) == compute_expected_counts(events)


def test_an_unreachable_store_is_unavailable_and_not_empty(monkeypatch):
    with pytest.raises(UnavailableError, match="cannot use the store s3://shops"):
        create_s3_store(monkeypatch, f"http://127.0.0.1:{find_free_port()}").get("a")
