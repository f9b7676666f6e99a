"""The items and carts agents under faults, in the test process."""

import asyncio
import json
import threading
from functools import partial
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from mode.threads import WorkerThread

from cobuy.runtime.concurrency import Notifier
from cobuy.service import faust_app
from cobuy.service.faust_app import CartsAgent, ItemsAgent
from cobuy.service.kafka_ingest import store_item_updates
from cobuy.service.kafka_serving import KafkaServing
from streams.common.errors import StateError, UnavailableError
from streams.ingest.decoder import EventDecoder
from streams.kafka import stuck_partitions
from streams.kafka.config import KafkaConfig, KafkaSettings
from streams.kafka.provisioning import prepare_topics
from streams.kafka.topics import MAX_MESSAGE_BYTES
from streams.kafka.writer import KafkaWriter
from tests.kafka.agents import run_agent
from tests.support.broker import find_free_port
from tests.support.service import wait_until
from tests.support.topics import TopicReader, produce_events


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    for name in ("RETRY_SECONDS", "IDLE_COMMIT_SECONDS"):
        monkeypatch.setattr(faust_app, name, 0.2)
    monkeypatch.setattr(faust_app, "STUCK_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(stuck_partitions, "CHECK_INTERVAL_SECONDS", 0.2)


@pytest.fixture
def config(kafka, prefix):
    config = KafkaConfig(kafka.address, KafkaSettings(prefix, session_seconds=6))
    wait_until(lambda: prepare_topics(config))
    return config


@pytest.fixture
def topics(config):
    return config.topics


class ItemStore:
    """A `store_batch` that records the stored values, or raises `error` while that is set."""

    def __init__(self, error=None):
        self.values, self.error, self.failure_count = [], error, 0

    def __call__(self, records):
        if error := self.error:
            self.failure_count += 1
            raise error
        self.values += [json.loads(record.value) for record in records]


def fetch_committed_offset(config, topics):
    consumer = Consumer(config.build_consumer_config("ingest"))
    try:
        return consumer.committed([TopicPartition(topics.items, 0)], 60)[0].offset
    finally:
        consumer.close()


def delete_records(config, topic, before_offset):
    admin = AdminClient(config.build_admin_config())
    for future in admin.delete_records([TopicPartition(topic, 0, before_offset)]).values():
        future.result()


def set_message_limit(config, topic, max_bytes):
    """Return once the broker enforces the limit."""
    admin, producer = AdminClient(config.build_admin_config()), Producer({"bootstrap.servers": config.brokers})
    entry = ConfigEntry("max.message.bytes", str(max_bytes), incremental_operation=AlterConfigOpType.SET)
    for future in admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[entry])]
    ).values():
        future.result()

    def is_enforced():
        errors = []
        producer.produce(topic, None, "k" * max_bytes, on_delivery=lambda error, _: errors.append(error))
        producer.flush()
        return errors[0]

    wait_until(is_enforced)


def get_problem_keys(source):
    return {(problem.kind, problem.component) for problem in source.get_problems()}


@pytest.mark.parametrize(
    ("error", "problem_kind", "component_suffix"),
    [(RuntimeError("bug"), "crash_loop", "agent"), (UnavailableError("no registry"), "stuck_partition", "partition 0")],
)
def test_a_failed_item_update_is_reported_and_never_committed(config, topics, error, problem_kind, component_suffix):
    store = ItemStore()
    agent = ItemsAgent(config, store, has_history=False)
    with run_agent(agent.run):
        produce_events(config.brokers, topics.items, [0])
        wait_until(lambda: fetch_committed_offset(config, topics) == 1)
        store.error = error
        produce_events(config.brokers, topics.items, [1, 2])
        wait_until(lambda: (problem_kind, f"{topics.items} {component_suffix}") in get_problem_keys(agent))
        assert fetch_committed_offset(config, topics) == 1

        store.error = None
        wait_until(lambda: fetch_committed_offset(config, topics) == 3)
        assert store.values == [0, 1, 2]
        wait_until(lambda: all(problem.kind != "stuck_partition" for problem in agent.get_problems()))


def test_item_updates_survive_a_rebalance_and_a_shutdown_in_mid_batch(config, topics):
    failing_stores, store = [ItemStore(UnavailableError("no registry")) for _ in range(2)], ItemStore()
    values = list(range(3 * faust_app.MAX_BATCH_SIZE))
    produce_events(config.brokers, topics.items, values)
    with run_agent(ItemsAgent(config, failing_stores[0], has_history=False).run):
        wait_until(lambda: failing_stores[0].failure_count)
        second_agent = ItemsAgent(config, failing_stores[1], has_history=False)
        with run_agent(second_agent.run):
            wait_until(lambda: second_agent._app and second_agent._app.consumer_generation_id > 1)
    with run_agent(ItemsAgent(config, store, has_history=False).run):
        wait_until(lambda: fetch_committed_offset(config, topics) == len(values))
    assert store.values == values


def test_an_invalid_or_oversized_item_update_becomes_a_dead_letter(config, topics):
    set_message_limit(config, topics.catalog, 2_000)
    incompressible_title = "".join(chr(0x4E00 + index * 7919 % 20_000) for index in range(5_000))
    updates = [{"item_id": "a", "title": "A"}, {"item_id": "b", "title": incompressible_title}, b"{", None]
    produce_events(config.brokers, topics.items, [*updates, {"item_id": "c", "title": "C"}])
    with run_agent(
        ItemsAgent(config, partial(store_item_updates, EventDecoder("UTC"), KafkaWriter(config)), False).run
    ):
        wait_until(lambda: fetch_committed_offset(config, topics) == 5)
    catalog = TopicReader(config.brokers, topics.catalog).read_table()
    assert {record["value"] for key, record in catalog.items() if '"title"' in key} == {"A", "C"}
    records = TopicReader(config.brokers, topics.dead_letters).read_records()
    dead_letters = {dead_letter["source"]: dead_letter["reason"] for _, dead_letter in records}
    assert dead_letters.keys() == {topics.catalog, *(f"{topics.items} partition 0 offset {n}" for n in (2, 3))}
    assert '"b","title"' in dead_letters[topics.catalog]


@pytest.mark.parametrize("has_committed_offset", [True, False])
def test_expired_item_updates_stop_the_agent_until_skipping_is_allowed(config, topics, has_committed_offset):
    store = ItemStore()
    if has_committed_offset:
        with run_agent(ItemsAgent(config, store, has_history=True).run):
            wait_until(lambda: fetch_committed_offset(config, topics) == 0)
    produce_events(config.brokers, topics.items, ["expired", "retained"])
    delete_records(config, topics.items, before_offset=1)
    with run_agent(ItemsAgent(config, store, has_history=True).run) as result:
        with pytest.raises(StateError, match=r"items partition 0 were lost.*SKIP_LOST_RECORDS"):
            result.result(60)
        assert store.values == []
    assert fetch_committed_offset(config, topics) <= 0

    skipping = KafkaConfig(config.brokers, KafkaSettings(config.settings.prefix, skip_lost_records=True))
    with run_agent(ItemsAgent(skipping, store, has_history=True).run):
        wait_until(lambda: fetch_committed_offset(config, topics) == 2)
    assert store.values == ["retained"]


def test_expiry_before_a_new_shop_starts_or_of_transaction_markers_is_no_loss(config, topics):
    produce_events(config.brokers, topics.items, ["expired"])
    delete_records(config, topics.items, before_offset=1)
    producer, store = Producer({"bootstrap.servers": config.brokers, "transactional.id": topics.items}), ItemStore()
    producer.init_transactions()
    with run_agent(ItemsAgent(config, store, has_history=False).run):
        for value, end_transaction in (("1", producer.commit_transaction), ("2", producer.abort_transaction)):
            producer.begin_transaction()
            producer.produce(topics.items, value)
            producer.flush()
            end_transaction()
        wait_until(lambda: fetch_committed_offset(config, topics) == 5)
    delete_records(config, topics.items, before_offset=5)
    produce_events(config.brokers, topics.items, [3])
    with run_agent(ItemsAgent(config, store, has_history=True).run):
        wait_until(lambda: store.values == [1, 3])


def test_refused_replies_and_failed_lookups_do_not_block_other_carts(config, topics, caplog):
    def look_up_cart(request, interface):
        return json.dumps({"padding": "x" * (json.loads(request)["size"] - 1)}).encode()

    set_message_limit(config, topics.cart_bundles, 50_000)
    oversized = [{"id": f"large{index}", "size": 60_000} for index in range(2 * faust_app.CART_CONCURRENCY)]
    oversized.append({"id": "over the producer's limit", "size": MAX_MESSAGE_BYTES})
    unanswerable = {"id": "k" * 70_000, "size": 1}  # its key alone exceeds the limit
    carts = [*oversized, unanswerable, {"id": "raises", "size": None}, {"id": "valid", "size": 2}]
    produce_events(config.brokers, topics.carts, carts, key="id")
    serving = KafkaServing(config, SimpleNamespace(is_ready=True, look_up_cart=look_up_cart), None, Notifier())
    serving.is_leader = lambda: False
    replies = TopicReader(config.brokers, topics.cart_bundles)
    with run_agent(serving.run):
        wait_until(lambda: replies.read_table().keys() >= {cart["id"] for cart in carts} - {unanswerable["id"]})
        wait_until(lambda: f"dropped the reply to {topics.carts} partition" in caplog.text)
        wait_until(lambda: serving.get_problems() == [])
    table = replies.read_table()
    assert all("MessageSizeTooLarge" in table[cart["id"]]["detail"] for cart in oversized)
    assert table["raises"] == {"detail": "cobuy has a fault; its log has the details"}
    assert table["valid"] == {"padding": "x"}
    assert unanswerable["id"] not in table


def test_carts_survive_a_rebalance_and_a_shutdown_with_replies_in_flight(config, topics):
    cart_ids, received_carts = {str(index) for index in range(10 * faust_app.CART_CONCURRENCY)}, []
    produce_events(config.brokers, topics.carts, [{"id": cart_id} for cart_id in cart_ids], key="id")
    blocked_agents = [CartsAgent(config, received_carts.append, str.encode) for _ in range(2)]
    for agent in blocked_agents:
        agent._send_reply = lambda *_: asyncio.Future()
    with run_agent(blocked_agents[0].run):
        wait_until(lambda: len(received_carts) == faust_app.CART_CONCURRENCY)
        with run_agent(blocked_agents[1].run):
            wait_until(lambda: len(received_carts) > faust_app.CART_CONCURRENCY)
    replies = TopicReader(config.brokers, topics.cart_bundles)
    with run_agent(CartsAgent(config, lambda cart: cart, str.encode).run):
        wait_until(lambda: replies.read_table().keys() == cart_ids, timeout=40)


def test_a_crashing_carts_agent_is_reported(config, topics):
    def raise_error(cart):
        raise RuntimeError("bug")

    agent = CartsAgent(config, raise_error, str.encode)
    produce_events(config.brokers, topics.carts, [{}])  # never committed, so it fails every restart
    with run_agent(agent.run):
        wait_until(lambda: ("crash_loop", f"{topics.carts} agent") in get_problem_keys(agent))


def test_a_crashing_consumer_is_reported_and_recovers_without_leaking_threads(config, topics, monkeypatch):
    producer, store = Producer({"bootstrap.servers": config.brokers, "compression.type": "lz4"}), ItemStore()
    producer.produce(topics.items, "1" + " " * 2_000)
    assert producer.flush(60) == 0
    agent = ItemsAgent(config, store, has_history=False)
    with run_agent(agent.run):
        with monkeypatch.context() as patch:
            patch.setattr("aiokafka.codec.has_lz4", lambda: False)
            wait_until(lambda: ("crash_loop", f"{topics.items} agent") in get_problem_keys(agent))
        assert "lz4" in agent.get_problems()[0].detail
        wait_until(lambda: store.values == [1])
    wait_until(lambda: not any(isinstance(thread, WorkerThread) for thread in threading.enumerate()), timeout=20)


def test_a_carts_partition_whose_replies_are_never_acknowledged_is_reported(config, topics, monkeypatch):
    monkeypatch.setattr(CartsAgent, "_send_reply", lambda *_: asyncio.Future())
    produce_events(config.brokers, topics.carts, [{}])
    agent = CartsAgent(config, lambda cart: cart, str.encode)
    with run_agent(agent.run):
        (problem,) = wait_until(agent.get_problems)
    assert problem.kind == "stuck_partition"
    assert problem.component.startswith(f"{topics.carts} partition ")


def test_restarts_during_a_broker_outage_are_not_a_crash_loop(monkeypatch):
    probes = threading.Semaphore(0)

    def raise_unavailable(config, partitions):
        probes.release()
        raise UnavailableError("no broker")  # as the real function does, after its timeout

    monkeypatch.setattr(faust_app, "fetch_end_offsets", raise_unavailable)
    agent = ItemsAgent(KafkaConfig(f"127.0.0.1:{find_free_port()}"), ItemStore(), has_history=False)
    with run_agent(agent.run):
        assert all(probes.acquire(timeout=60) for _ in range(4))
        assert agent.get_problems() == []
