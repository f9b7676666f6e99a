"""The whole service on Apache Kafka: input topics, output topics and HTTP lookups."""

import asyncio
import itertools
import json
import re
import uuid
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import pytest
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.fetch import FetchRequest
from confluent_kafka import Producer

from tests.support.broker import ROOT
from tests.support.counting import (
    compute_expected_counts,
    generate_events,
    iter_active_orders,
    read_counts,
    shuffle_with_duplicates,
)
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import load_local_snapshot, make_order
from tests.support.topics import TopicReader, produce_events

EVENTS = generate_events(400)
CODEC_IDS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}  # in the attributes of a record batch


@contextmanager
def start_shop(kafka, data_directory):
    prefix = f"test-{uuid.uuid4().hex[:8]}"
    env = {"COBUY_KAFKA__PREFIX": prefix, "COBUY_BROKERS": kafka.address, "COBUY_DEMAND__NETWORKS": "1"}
    env["COBUY_KAFKA__SESSION_SECONDS"] = "6"
    with start_service(data_directory, "--roles", "ingest,serve", env=env) as service:
        service.env, service.prefix = env, prefix
        service.produce_events = lambda topic, events, **options: produce_events(
            kafka.address, f"{prefix}.{topic}", events, **options
        )
        service.open_topic = lambda topic: TopicReader(kafka.address, f"{prefix}.{topic}")
        yield service


@pytest.fixture(scope="module")
def shop(kafka, tmp_path_factory):
    """A service whose orders are `EVENTS`. Tests add no orders to it, and revert their catalog changes."""
    with start_shop(kafka, tmp_path_factory.mktemp("shop")) as service:
        service.produce_events("orders", [b"{not json", *shuffle_with_duplicates(EVENTS), None], random_partitions=True)
        wait_until(lambda: service.client.get("/v1/status").json()["orders"] == len(list(iter_active_orders(EVENTS))))
        yield service


@pytest.fixture(scope="module")
def writable_shop(kafka, tmp_path_factory):
    """A service to which each test adds orders with item ids of its own."""
    with start_shop(kafka, tmp_path_factory.mktemp("writable_shop")) as service:
        yield service


@pytest.fixture(scope="module")
def demand_release(shop):
    run_cobuy("train", "demand", "--month", "2025-03", data=shop.data_directory)


def get_offered_ids(reply):
    return [offer["item_id"] for offer in reply["items"]] if reply else []


def request_offered_ids(service, item_id):
    return get_offered_ids(service.client.get(f"/v1/items/{item_id}/bundles").json())


async def fetch_codec_id(address, record):
    """Return the compression codec of the batch in which the broker stores `record`."""
    client = AIOKafkaClient(bootstrap_servers=address)
    await client.bootstrap()
    try:
        (broker,) = client.cluster.brokers()
        request = FetchRequest(0, 1, 1 << 20, 0, [(record.topic(), [(record.partition(), record.offset(), 1 << 20)])])
        ((_, ((*_, batch),)),) = (await client.send(broker.nodeId, request)).topics
        return batch[22] & 0b111
    finally:
        await client.close()


def test_graph_and_totals_equal_an_independent_count(shop):
    wait_until(lambda: read_counts(load_local_snapshot(shop.data_directory)) == compute_expected_counts(EVENTS))


def test_bad_records_and_tombstones_become_dead_letters_with_their_source(shop):
    reader = shop.open_topic("dead-letters")
    wait_until(lambda: len(reader.read_records()) >= 2)
    dead_letters = [dead_letter for _, dead_letter in reader.read_records()]
    assert sorted(dead_letter["reason"][:14] for dead_letter in dead_letters) == ["not valid JSON", "the record is "]
    assert all(".orders partition " in dead_letter["source"] for dead_letter in dead_letters)
    wait_until(lambda: json.loads(run_cobuy("status", "--json", data=shop.data_directory).stdout)["rejected"] >= 2)


def test_every_item_gets_a_bundle_and_a_sold_out_item_is_removed_from_all_bundles(shop):
    bundles = shop.open_topic("bundles")
    wait_until(lambda: len(bundles.read_table()) >= 40 and "i0" in get_offered_ids(bundles.read_table().get("i1")))

    shop.produce_events("items", [{"item_id": "i0", "available": False}], key="item_id")
    try:
        wait_until(lambda: bundles.read_table()["i0"] is None)
        wait_until(lambda: not any("i0" in get_offered_ids(bundle) for bundle in bundles.read_table().values()))
        assert "i0" not in request_offered_ids(shop, "i1")
    finally:
        shop.client.post("/v1/items", json=[{"item_id": "i0", "available": True}]).raise_for_status()
    wait_until(lambda: bundles.read_table()["i0"] and "i0" in get_offered_ids(bundles.read_table()["i1"]))


def test_a_cart_on_the_topic_is_answered_as_over_http(shop, kafka):
    cart, replies = {"items": ["i3", "i4"], "limit": 3}, shop.open_topic("cart-bundles")
    producer = Producer({"bootstrap.servers": kafka.address})
    for key, value in (("bad", '{"items": 7}'), ("empty", None), ("good", json.dumps(cart))):
        producer.produce(f"{shop.prefix}.carts", value, key)
    producer.flush()
    wait_until(lambda: replies.read_table().keys() >= {"bad", "empty", "good"})
    assert replies.read_table()["good"] == shop.client.post("/v1/bundles", json=cart).json()
    assert replies.read_table()["bad"] == shop.client.post("/v1/bundles", json={"items": 7}).json()


def test_a_cart_of_an_aborted_transaction_gets_no_reply(shop, kafka):
    topic, replies = f"{shop.prefix}.carts", shop.open_topic("cart-bundles")
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": topic})
    producer.init_transactions()
    for key, end_transaction in (("aborted", producer.abort_transaction), ("committed", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"items": ["i3"]}), key, partition=0)
        producer.flush()
        end_transaction()
    wait_until(lambda: "committed" in replies.read_table())
    producer.begin_transaction()  # the agent answers carts concurrently, so "committed" could overtake "aborted"
    producer.produce(topic, json.dumps({"items": ["i3"]}), "sentinel", partition=0)
    producer.commit_transaction()
    wait_until(lambda: "sentinel" in replies.read_table())
    assert "aborted" not in replies.read_table()


def test_nothing_is_written_to_the_current_directory(shop):
    assert not list(Path.cwd().glob(f"{shop.prefix}*"))


def test_demand_reaches_the_topic_keyed_by_region_and_category(shop, demand_release):
    demand = shop.open_topic("demand")
    wait_until(lambda: len(demand.read_table()) == 2 * 5)
    rows = wait_until(lambda: shop.client.get("/v1/demand?region=N&category=c1").json()["rows"])
    assert demand.read_table()['["N","c1"]'].items() >= rows[0].items()


def test_posted_and_imported_orders_go_through_the_topic_to_lookups(writable_shop, tmp_path):
    posted = [make_order(f"p{number}", "kite", "string", time="2026-02-01T10:00:00Z") for number in range(3)]
    assert writable_shop.client.post("/v1/orders", json=posted).json() == {"accepted": 3, "rejected": [], "queued": 3}
    (tmp_path / "more.csv").write_text("order_id,time,item_id\nf1,2026-02-01,cup\nf1,2026-02-01,saucer\n")
    run_cobuy("import", tmp_path / "more.csv", data=tmp_path / "importer", env=writable_shop.env)
    wait_until(lambda: request_offered_ids(writable_shop, "kite")[:1] == ["string"])
    wait_until(lambda: request_offered_ids(writable_shop, "cup")[:1] == ["saucer"])


@pytest.mark.parametrize("codec", CODEC_IDS)
def test_compressed_batches_are_read_on_every_input_topic(writable_shop, kafka, codec):
    producer = Producer({"bootstrap.servers": kafka.address, "compression.type": codec})

    def produce_compressed(topic, event):
        delivered = []
        value = json.dumps(event) + " " * 2_000  # librdkafka sends a batch uncompressed unless compression shrinks it
        producer.produce(
            f"{writable_shop.prefix}.{topic}", value, codec, on_delivery=lambda _, record: delivered.append(record)
        )
        assert producer.flush(60) == 0
        assert asyncio.run(fetch_codec_id(kafka.address, delivered[0])) == CODEC_IDS[codec]

    cart_item, offered_item = f"{codec}-cart", f"{codec}-offer"
    produce_compressed("orders", make_order(codec, cart_item, offered_item, time="2026-02-01T10:00:00Z"))
    wait_until(lambda: request_offered_ids(writable_shop, cart_item)[:1] == [offered_item])
    produce_compressed("items", {"item_id": offered_item, "title": f"Title in {codec}"})
    wait_until(lambda: f"Title in {codec}" in writable_shop.client.get(f"/v1/items/{cart_item}/bundles").text)
    produce_compressed("carts", {"items": [cart_item]})
    replies = writable_shop.open_topic("cart-bundles")
    assert wait_until(lambda: replies.read_table().get(codec))["items"][0]["title"] == f"Title in {codec}"


@pytest.mark.parametrize("topic", ["items", "cart-bundles", "bundles", "demand", "dead-letters"])
def test_records_of_a_topic_conform_to_the_published_schema(shop, topic, request):
    if topic == "items":
        shop.produce_events("items", [{"item_id": "i5", "available": True}], key="item_id")
    elif topic == "cart-bundles":
        shop.produce_events("carts", [{"items": ["i3", "i4"]}, {"items": 7}])
    elif topic == "demand":
        request.getfixturevalue("demand_release")
    reader = shop.open_topic(topic)
    wait_until(lambda: len(reader.read_records()) >= (2 if topic == "cart-bundles" else 1))
    schema = json.loads((ROOT / "docs" / "schemas" / f"{topic}.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    assert all(validator.is_valid(value) for _, value in reader.read_records() if value)


def test_the_checkout_consumer_in_the_docs_keeps_a_copy_of_the_bundles(shop, kafka):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "checkout.md").read_text(), re.S)
    code = code.replace("localhost:9092", kafka.address).replace('"cobuy.', f'"{shop.prefix}.')
    scope = {}
    exec(code.replace("while True:", 'while "i1" not in bundles:'), scope)
    assert scope["bundles"]["i1"]


def test_a_server_with_no_state_or_store_takes_over_and_sends_only_what_differs(kafka, tmp_path):
    events = [
        *generate_events(50, day_count=30),
        *(make_order(f"p{number}", "kite", "string", time="2025-01-30") for number in range(3)),
    ]
    with start_shop(kafka, tmp_path / "leader") as leader:
        leader.produce_events("orders", events)
        bundles = leader.open_topic("bundles")
        wait_until(
            lambda: (
                get_offered_ids(bundles.read_table().get("kite"))[:1] == ["string"]
                and bundles.read_table().get("string")
            )
        )
        with start_service(tmp_path / "server", "--roles", "serve", env=leader.env) as server:
            assert request_offered_ids(server, "kite")[0] == "string"
            assert server.client.get("/v1/status").json()["orders"] is None
            assert leader.stop() == 0
            assert '"level": "error"' not in leader.read_log()

            server.client.post("/v1/items", json={"item_id": "string", "available": False}).raise_for_status()
            wait_until(
                lambda: (
                    bundles.read_table()["string"] is None
                    and "string" not in get_offered_ids(bundles.read_table()["kite"])
                )
            )
    records = bundles.read_records()
    for item_id in dict(records):
        offer_lists = [get_offered_ids(bundle) for key, bundle in records if key == item_id]
        assert all(earlier != later for earlier, later in itertools.pairwise(offer_lists)), item_id
