"""How a worker handles changes to its topics by producers, operators and retention."""

import json

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

from streams.common.errors import StateError
from streams.kafka import group_consumer
from streams.schema.record import SHARD_COUNT
from tests.kafka.operations import delete_topic
from tests.support.counting import generate_events, shuffle_with_duplicates
from tests.support.service import wait_until
from tests.support.shops import make_order, open_ingest_client
from tests.support.topics import TopicReader, produce_events
from tests.support.workers import Cluster, wait_until_balanced

EVENTS, LATER_EVENTS = generate_events(60, day_count=50), generate_events(60, seed=1, day_count=50, first_order=60)


def assert_worker_stops(cluster, name, message):
    with pytest.raises(StateError, match=message), cluster.start_worker(name) as handle:
        wait_until(handle.has_stopped)


def test_an_aborted_upstream_transaction_is_not_counted(cluster):
    producer = Producer({"bootstrap.servers": cluster.brokers, "transactional.id": cluster.prefix})
    producer.init_transactions(60)
    for events, end_transaction in (
        ([make_order("aborted", "i1", "i2")], producer.abort_transaction),
        (EVENTS, producer.commit_transaction),
    ):
        producer.begin_transaction()
        for event in events:
            producer.produce(cluster.topics.orders, json.dumps(event), partition=0)
        producer.flush()
        end_transaction(60)
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")


def test_totals_are_correct_for_any_key_and_after_partitions_are_added(cluster, admin, monkeypatch):
    monkeypatch.setattr(group_consumer, "METADATA_REFRESH_INTERVAL_MS", 500)
    with cluster.start_worker("a") as first, cluster.start_worker("b") as second:
        wait_until_balanced(first, second)
        cluster.produce_orders(EVENTS, key="order_id")
        admin.create_partitions([NewPartitions(cluster.topics.orders, 17)])[cluster.topics.orders].result()
        wait_until(lambda: len(admin.list_topics(timeout=60).topics[cluster.topics.orders].partitions) == 17)
        cluster.produce_orders(shuffle_with_duplicates(EVENTS + LATER_EVENTS))
        cluster.produce_orders(shuffle_with_duplicates(LATER_EVENTS), key="time")
        cluster.wait_for_counts(EVENTS + LATER_EVENTS)


def test_an_offset_that_left_retention_stops_the_worker_unless_skip_lost_records_is_set(cluster, admin):
    cluster.produce_orders(EVENTS)
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")
    cluster.produce_orders(LATER_EVENTS)
    for future in admin.delete_records(
        [TopicPartition(cluster.topics.orders, n, -1) for n in range(SHARD_COUNT)]
    ).values():
        future.result()
    assert_worker_stops(cluster, "a", "left retention.*COBUY_KAFKA__SKIP_LOST_RECORDS")

    cluster.produce_orders(LATER_EVENTS)
    with Cluster(cluster.brokers, cluster.prefix, cluster.directory, skip_lost_records=True).start_worker("a"):
        cluster.wait_for_counts(EVENTS + LATER_EVENTS, "a")


def test_a_recreated_topic_stops_the_worker(cluster, admin):
    with cluster.start_worker("a") as first:
        first.wait_until_restored()
    delete_topic(admin, cluster.topics.ledger)
    assert_worker_stops(cluster, "a", "topics that were since recreated.*cobuy backup")


def test_the_data_directory_of_another_shop_stops_the_worker(cluster, kafka):
    with cluster.start_worker("a") as first:
        first.wait_until_restored()
    assert_worker_stops(
        Cluster(kafka.address, f"{cluster.prefix}-other", cluster.directory), "a", "another Kafka cluster"
    )
    with open_ingest_client(cluster.directory / "embedded" / "b"):
        pass
    assert_worker_stops(
        Cluster(kafka.address, cluster.prefix, cluster.directory / "embedded"),
        "b",
        "holds an embedded shop.*cobuy restore",
    )


def test_a_foreign_record_on_the_shards_topic_is_a_dead_letter(cluster):
    produce_events(cluster.brokers, cluster.topics.shards, [b"\x00junk", None])
    cluster.produce_orders(EVENTS)
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")
        wait_until(lambda: len(TopicReader(cluster.brokers, cluster.topics.dead_letters).read_records()) == 2)
