"""State topics whose first records were deleted."""

import shutil
from contextlib import closing
from dataclasses import replace

import pytest
from confluent_kafka import Producer

from streams.common.errors import StateError
from streams.ingest.client import WriteBatch
from streams.kafka.config import KafkaConfig
from streams.kafka.feed import KafkaChangeFeed, read_ledger
from streams.kafka.provisioning import prepare_topics
from streams.kafka.reader import CompactedTopicReader, read_to_end
from streams.kafka.records import ProducerRecord
from streams.kafka.writer import KafkaWriter
from streams.schema.record import SHARD_COUNT
from tests.kafka.operations import alter_topic, delete_topic, expire_records
from tests.support.counting import generate_events
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import load_local_snapshot
from tests.support.workers import wait_until_balanced

EVENTS, LATER_EVENTS = generate_events(60, day_count=50), generate_events(60, seed=1, day_count=50, first_order=60)


def read_feed(cluster, offsets):
    with closing(KafkaChangeFeed(cluster.kafka, offsets)) as feed:
        updates = []
        while not feed.caught_up:
            updates += feed.poll(0.1)
        return updates


def ingest_and_expire(cluster, admin):
    cluster.produce_orders(EVENTS)
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")
    expire_records(admin, cluster.topics.ledger)


def test_only_readers_that_need_the_deleted_records_stop(cluster, admin):
    ingest_and_expire(cluster, admin)
    with pytest.raises(StateError, match=f"{cluster.topics.ledger} partition .* were deleted"):
        read_feed(cluster, {})
    assert not list(read_ledger(KafkaConfig(cluster.brokers, replace(cluster.kafka.settings, skip_lost_records=True))))
    assert read_feed(cluster, load_local_snapshot(cluster.directory / "a").offsets) == []

    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
        with pytest.raises(StateError, match="were deleted"), cluster.start_worker("b") as new_handle:
            wait_until(new_handle.has_stopped)
        assert not new_handle.worker.is_restored
        cluster.produce_orders(LATER_EVENTS)
        cluster.wait_for_counts(EVENTS + LATER_EVENTS, "a")  # the rebalances did not discard its shards


def test_the_recovery_in_the_error_message_restores_every_order(cluster, admin, tmp_path):
    ingest_and_expire(cluster, admin)
    environment = {"COBUY_BROKERS": cluster.brokers, "COBUY_KAFKA__PREFIX": cluster.prefix}
    result = run_cobuy("backup", tmp_path / "empty.zip", data=tmp_path / "cli", env=environment, check=False)
    assert result.returncode == 1
    assert "were deleted" in result.stderr
    assert not (tmp_path / "empty.zip").exists()

    run_cobuy("backup", tmp_path / "shop.zip", data=tmp_path / "a")
    delete_topic(admin, cluster.topics.ledger)
    shutil.rmtree(tmp_path / "a" / "state")
    shutil.rmtree(tmp_path / "store" / "snapshots")
    run_cobuy("restore", tmp_path / "shop.zip", data=tmp_path / "a", env=environment)
    with cluster.start_worker("a") as handle:
        cluster.wait_for_counts(EVENTS, "a")
        assert len(handle.get_owned_shards()) == SHARD_COUNT
    assert read_feed(cluster, {})


def test_backups_of_each_worker_together_restore_every_order(cluster, admin, tmp_path):
    with cluster.start_worker("a") as first, cluster.start_worker("b") as second:
        wait_until_balanced(first, second)
        cluster.produce_orders(EVENTS)
        cluster.wait_for_counts(EVENTS)
    expire_records(admin, cluster.topics.ledger)
    for name in "ab":
        arguments = ("backup", tmp_path / f"{name}.zip")
        result = run_cobuy(*arguments, data=tmp_path / name, env={"COBUY_KAFKA__SKIP_LOST_RECORDS": "true"})
        assert "only some shards" in result.stderr
    delete_topic(admin, cluster.topics.ledger)
    shutil.rmtree(tmp_path / "store" / "snapshots")
    environment = {"COBUY_BROKERS": cluster.brokers, "COBUY_KAFKA__PREFIX": cluster.prefix}
    for name in "ab":
        run_cobuy("restore", tmp_path / f"{name}.zip", data=tmp_path / "cli", env=environment)
    with cluster.start_worker("c", worker_id="a"):
        cluster.wait_for_counts(EVENTS, "c")


def test_a_deleted_aborted_transaction_does_not_stop_an_up_to_date_worker(cluster, admin):
    events = EVENTS[:5]  # so that some shards have no committed record
    cluster.produce_orders(events)
    with cluster.start_worker("a"):
        cluster.wait_for_counts(events, "a")
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": cluster.prefix})
    producer.init_transactions(60)
    producer.begin_transaction()
    for shard in range(SHARD_COUNT):
        producer.produce(cluster.topics.ledger, b"aborted", b"key", shard)
    producer.flush()
    producer.abort_transaction(60)
    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
    expire_records(admin, cluster.topics.ledger)

    assert read_feed(cluster, load_local_snapshot(cluster.directory / "a").offsets) == []
    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
        cluster.produce_orders(LATER_EVENTS)
        cluster.wait_for_counts(events + LATER_EVENTS, "a")
        cluster.wait_for_counts(events + LATER_EVENTS)


def test_deleted_catalog_records_stop_a_server(cluster, admin):
    KafkaWriter(cluster.kafka).write(WriteBatch(overrides={b"key": b"1"}))
    expire_records(admin, cluster.topics.catalog)
    environment = {"COBUY_BROKERS": cluster.brokers, "COBUY_KAFKA__PREFIX": cluster.prefix}
    with start_service(cluster.directory / "server", "--roles", "serve", env=environment, ready=False) as server:
        wait_until(lambda: f"--delete --topic {cluster.topics.catalog}" in server.read_log())
        wait_until(lambda: server.process.poll() == 1)


def test_a_truncated_alert_outbox_is_reported_until_it_is_recreated(cluster, admin):
    topic = cluster.topics.alert_outbox
    reader = CompactedTopicReader(cluster.kafka, topic)
    KafkaWriter(cluster.kafka).send_records([ProducerRecord(topic, b"1", b"alert", 0)])
    assert reader.read_changes() == {b"alert": b"1"}
    expire_records(admin, topic)
    assert reader.read_changes() == {}
    with pytest.raises(StateError, match=f"--delete --topic {topic}"):
        CompactedTopicReader(cluster.kafka, topic).read_changes()
    delete_topic(admin, topic)
    prepare_topics(cluster.kafka)
    assert CompactedTopicReader(cluster.kafka, topic).read_changes() == {}


def test_compaction_is_not_reported_as_deletion(cluster, admin):
    topic, writer = cluster.topics.catalog, KafkaWriter(cluster.kafka)
    alter_topic(admin, topic, {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"})

    def is_first_record_compacted():
        writer.send_records([ProducerRecord(topic, b"1", b"key", 0)])
        return min(batch[0].offset() for batch in read_to_end(cluster.kafka, {(topic, 0): 0})) > 0

    wait_until(is_first_record_compacted)
    assert read_feed(cluster, {})[0].overrides == {b"key": b"1"}
