"""Item updates between the items topic, the catalog topic and a worker's state."""

import json
import time
from types import SimpleNamespace

from cobuy.service.kafka_ingest import store_item_updates
from streams.aggregates.overrides import build_item_table, decode_item_fields, merge_overrides
from streams.common.config import AggregationConfig
from streams.ingest.order_store import open_order_store
from streams.kafka.feed import read_ledger
from streams.kafka.recovery import CatalogReplicator
from streams.schema.items import ItemUpdate
from tests.support.service import wait_until
from tests.support.topics import TopicReader


def consume_updates(client, timestamp, *updates):
    records = [
        SimpleNamespace(topic="items", partition=0, offset=offset, timestamp=timestamp, value=json.dumps(row).encode())
        for offset, row in enumerate(updates)
    ]
    store_item_updates(client.decoder, client.writer, records)


def read_item_fields(cluster):
    overrides = {}
    for update in read_ledger(cluster.kafka):
        merge_overrides(overrides, update.overrides.items())
    return decode_item_fields(overrides)


def test_a_record_that_is_read_again_does_not_replace_a_newer_update(cluster, tmp_path):
    client, timestamp = cluster.create_ingest_client(), time.time() - 60
    updates = [{"item_id": "a", "price": 1, "title": "Old"}, {"item_id": "a", "title": "New", "available": False}]
    expected = {"a": {"item_id": "a", "price": None, "title": "New", "available": True}}
    consume_updates(client, timestamp, *updates)
    assert client.write_item_updates([ItemUpdate("a", available=True, unset=["price"])]) == {"queued": 1}
    consume_updates(client, timestamp, updates[0])
    assert read_item_fields(cluster) == expected

    topic = TopicReader(cluster.brokers, cluster.topics.catalog)
    with open_order_store(tmp_path / "worker", AggregationConfig()) as order_store:
        replicator = CatalogReplicator(cluster.kafka, order_store.state)

        def has_one_record_per_field():
            replicator._copy_batch()
            return sum(value is not None for value in topic.read_table().values()) == 4

        wait_until(has_one_record_per_field)
        consume_updates(client, timestamp, *updates)
        wait_until(has_one_record_per_field)
        assert decode_item_fields(order_store.state.read_overrides()) == expected
    assert read_item_fields(cluster) == expected


def test_an_unknown_field_or_a_future_timestamp_becomes_a_dead_letter(cluster):
    client, future = cluster.create_ingest_client(), time.time() + 2 * 86_400
    consume_updates(client, None, {"item_id": "a", "availble": False}, {"item_id": "b"})
    consume_updates(client, future, {"item_id": "c"}, {"item_id": "d", "updated_at": "2026-01-01"})
    assert read_item_fields(cluster).keys() == {"b", "d"}
    records = TopicReader(cluster.brokers, cluster.topics.dead_letters).read_records()
    assert [dead_letter["reason"] for _, dead_letter in records] == [
        'unknown field "availble"; did you mean "available"?',
        "the record's timestamp is more than a day in the future; correct it, or send updated_at",
    ]


def test_a_default_does_not_replace_an_override_or_the_removal(cluster):
    client = cluster.create_ingest_client()
    client.write_item_updates([ItemUpdate("gift", never_offer=False), ItemUpdate("bag", unset=["never_offer"])])
    client.write_item_defaults([ItemUpdate(item_id, never_offer=True) for item_id in ("gift", "bag", "postage")])
    values = {item_id: fields["never_offer"] for item_id, fields in read_item_fields(cluster).items()}
    assert values == {"gift": False, "bag": None, "postage": True}


def test_options_and_regional_availability_reach_the_catalog_topic(cluster):
    updates = [
        {"item_id": "a", "product_id": 7, "options": {"size": "M"}},
        {"item_id": "a", "region": "Paris, TX", "available": False},
    ]
    consume_updates(cluster.create_ingest_client(), None, *updates)
    table = build_item_table(list(read_item_fields(cluster).values()))
    assert table["product_id", "options", "unavailable_regions"].rows() == [("7", '{"size":"M"}', ["Paris, TX"])]
