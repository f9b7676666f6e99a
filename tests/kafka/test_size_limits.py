"""Records and batches over a topic's size limit, which is lowered after startup."""

import json
import random

import pytest

from streams.kafka.compacted_writer import CompactedTopicWriter
from streams.kafka.records import ProducerRecord
from streams.kafka.writer import KafkaWriter, RejectedItemError
from streams.schema.items import ItemUpdate
from streams.schema.record import SHARD_COUNT
from tests.kafka.operations import alter_topic, get_topic_settings
from tests.support.counting import generate_events
from tests.support.service import wait_until
from tests.support.shops import encode_events, make_order
from tests.support.topics import TopicReader
from tests.support.workers import wait_until_balanced

LOW_LIMIT = {"max.message.bytes": "4000"}
TIME = "2025-01-05T10:00:00+00:00"


def generate_text(length, seed):
    """Return text that lz4 cannot compress."""
    return random.Random(seed).randbytes(length // 2).hex()


def create_order(order_id, title_length, line_count=1):
    titles = [generate_text(title_length, f"{order_id} {index}") for index in range(line_count)]
    return make_order(
        order_id, *({"item_id": "a", "quantity": 1, "tags": ["t"], "title": title} for title in titles), time=TIME
    )


def wait_for_dead_letters(cluster, count):
    reader = TopicReader(cluster.brokers, cluster.topics.dead_letters)
    wait_until(lambda: len(reader.read_records()) >= count)
    assert len(reader.read_records()) == count
    return [dead_letter for _, dead_letter in reader.read_records()]


def test_a_legal_order_over_a_lowered_ledger_limit_is_a_dead_letter_until_the_limit_is_raised(cluster, admin):
    events, large_order = generate_events(60, day_count=50), create_order("large", 10_000, line_count=125)
    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
        alter_topic(admin, cluster.topics.ledger, {"max.message.bytes": "1048588"})
        client = cluster.create_ingest_client()
        assert client.write_orders(encode_events([large_order, *events]), "test") == []
        cluster.wait_for_counts(events, "a")
        [dead_letter] = wait_for_dead_letters(cluster, 1)
        assert dead_letter["record"] == {"order_id": "large"}
        assert "max.message.bytes" in dead_letter["reason"]
        wait_until(lambda: handle.get_order_count("applied") + handle.get_order_count("unchanged") == len(events))
        assert handle.get_order_count("rejected") == 1

        alter_topic(admin, cluster.topics.ledger, {"max.message.bytes": "5242880"})
        client.write_orders(encode_events([large_order]), "test")
        cluster.wait_for_counts([*events, large_order], "a")


def test_batches_are_split_and_only_the_refund_that_exceeds_the_limit_is_rejected(cluster, admin):
    events = [create_order(f"o{index}", 1_500) for index in range(100)]
    unsold_lines = [{"item_id": generate_text(200, index), "quantity": 1} for index in range(15)]
    lines = [{"item_id": "a", "quantity": 1}, *unsold_lines]
    refund = {"order_id": "o0", "refund_id": "r", "time": TIME, "lines": lines}
    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
        alter_topic(admin, cluster.topics.ledger, LOW_LIMIT)
        cluster.produce_orders([*events, refund], key="order_id")
        cluster.wait_for_counts(events, "a")
        assert wait_for_dead_letters(cluster, 1)[0]["record"] == {"order_id": "o0"}


def test_an_oversized_forwarded_order_is_a_dead_letter(cluster, admin):
    events = [create_order(f"o{index}", 1_500) for index in range(100)]
    with cluster.start_worker("a") as first, cluster.start_worker("b") as second:
        wait_until_balanced(first, second)
        alter_topic(admin, cluster.topics.shards, LOW_LIMIT)
        # One copy on each partition: the owner of the shard applies its copies, and the other worker rejects its own.
        large_order = create_order("large", 8_000)
        writer = KafkaWriter(cluster.kafka)
        writer.send_records(
            [
                ProducerRecord(cluster.topics.orders, json.dumps(large_order).encode(), None, n)
                for n in range(SHARD_COUNT)
            ]
        )
        cluster.produce_orders(events)
        cluster.wait_for_counts([*events, large_order])
        dead_letters = wait_for_dead_letters(cluster, SHARD_COUNT // 2)
    assert {dead_letter["source"] for dead_letter in dead_letters} == {cluster.topics.shards}


@pytest.mark.parametrize("writer", ["worker", "client"])
def test_an_oversized_dead_letter_is_shortened(cluster, admin, writer):
    lines = [{"item_id": generate_text(200, index)} for index in range(100)]
    events, invalid_order = generate_events(20, day_count=50), make_order("invalid", *lines, time="never")
    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
        alter_topic(admin, cluster.topics.dead_letters, LOW_LIMIT)
        if writer == "worker":
            cluster.produce_orders([invalid_order, *events])
        else:
            cluster.create_ingest_client().write_orders(encode_events([invalid_order, *events]), "test")
        cluster.wait_for_counts(events, "a")
        assert wait_for_dead_letters(cluster, 1)[0]["record"] == {"order_id": "invalid"}


def test_a_dead_letter_topic_that_becomes_compacted_is_corrected(cluster, admin):
    events = generate_events(20, day_count=50)
    with cluster.start_worker("a") as handle:
        handle.wait_until_restored()
        alter_topic(admin, cluster.topics.dead_letters, {"cleanup.policy": "compact"})
        cluster.produce_orders([b"invalid", *events])
        cluster.wait_for_counts(events, "a")
        wait_for_dead_letters(cluster, 1)
    assert get_topic_settings(admin, cluster.topics.dead_letters)["cleanup.policy"] == "delete"


def test_the_writer_rejects_only_the_oversized_records(cluster, admin):
    for topic in (cluster.topics.orders, cluster.topics.catalog):
        alter_topic(admin, topic, LOW_LIMIT)
    events = [create_order(f"o{index}", 1_000) for index in range(2_000)]
    client = cluster.create_ingest_client()
    [dead_letter] = client.write_orders(encode_events([create_order("large", 8_000), *events]), "test")
    assert dead_letter.record == {"order_id": "large"}
    reader = TopicReader(cluster.brokers, cluster.topics.orders)
    wait_until(lambda: sorted(key for key, _ in reader.read_records()) == sorted(event["order_id"] for event in events))

    with pytest.raises(RejectedItemError, match=r"large.*max\.message\.bytes"):
        client.write_item_updates(
            [ItemUpdate("large", title=generate_text(8_000, 0)), ItemUpdate("small", title="Kite")]
        )
    table = wait_until(TopicReader(cluster.brokers, cluster.topics.catalog).read_table)
    assert [record["value"] for key, record in table.items() if '"title"' in key] == ["Kite"]
    wait_for_dead_letters(cluster, 2)


def test_a_published_list_over_the_limit_is_dropped_and_the_others_arrive(cluster, admin, caplog):
    topic = cluster.topics.bundles
    writer, reader = CompactedTopicWriter(cluster.kafka, topic), TopicReader(cluster.brokers, topic)
    writer.put_value(b"large", b'"outdated"')
    wait_until(reader.read_table)
    alter_topic(admin, topic, LOW_LIMIT)
    expected = {f"item{index}": generate_text(1_000, index) for index in range(300)}
    values = {"large": generate_text(8_000, 0), "huge": generate_text(6 << 20, 0)} | expected
    pending_keys = set(values)

    def publish_pending_keys():
        if writer.has_capacity():
            pending_keys.update(key.decode() for key in writer.take_failed_keys())
            while pending_keys:
                key = pending_keys.pop()
                writer.put_value(key.encode(), json.dumps(values[key]).encode())
        return reader.read_table() == expected | {"large": None, "huge": None}

    wait_until(publish_pending_keys)
    writer.put_value(b"large", json.dumps(values["large"]).encode())
    assert publish_pending_keys()
    assert not writer.take_failed_keys()
    assert caplog.text.count("dropped the value of key 'large'") == 1
