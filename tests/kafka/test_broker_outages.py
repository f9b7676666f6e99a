"""A dedicated broker that is killed or frozen after its first responses."""

import signal
from contextlib import contextmanager

import pytest

from cobuy.cli.main import app
from streams.common.errors import UnavailableError
from streams.kafka import admin, reader, stuck_partitions, worker, writer
from streams.kafka.transactions import TransactionalProducer
from tests.support.counting import generate_events
from tests.support.service import wait_until
from tests.support.workers import Cluster, assert_no_problems

EVENTS = generate_events(20, day_count=50)


@contextmanager
def signal_broker_after(broker, owner, method_name, signal_number):
    """Signal `broker` as soon as a call of the method returns, and restore it when the block exits."""
    method = getattr(owner, method_name)

    def call_and_signal(*arguments):
        method(*arguments)
        broker.process.send_signal(signal_number)

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, method_name, call_and_signal)
            yield
    finally:
        broker.process.send_signal(signal.SIGCONT)
        if signal_number == signal.SIGKILL:
            broker.kill()
            broker.start()


@pytest.fixture
def broker(dedicated_broker):
    return dedicated_broker


@pytest.fixture
def cluster(broker, prefix, tmp_path):
    cluster = Cluster(broker.address, prefix, tmp_path, replication_factor=1)
    cluster.produce_orders(EVENTS)
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")
    return cluster


@pytest.mark.parametrize(
    ("command", "signal_number"), [("backup", signal.SIGKILL), ("restore", signal.SIGSTOP), ("import", signal.SIGSTOP)]
)
def test_a_command_fails_when_the_broker_becomes_unavailable(
    broker, cluster, tmp_path, monkeypatch, command, signal_number
):
    monkeypatch.setattr(reader, "STALL_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(writer, "DELIVERY_TIMEOUT_SECONDS", 1)
    monkeypatch.setenv("COBUY_KAFKA__PREFIX", cluster.prefix)
    monkeypatch.setenv("COBUY_KAFKA__REPLICATION_FACTOR", "1")
    monkeypatch.setenv("COBUY_KAFKA__SESSION_SECONDS", "1")
    path = tmp_path / ("orders.csv" if command == "import" else "shop.zip")
    if command == "import":
        path.write_text("order_id,time,item_id\n1,2025-01-05T10:00:00Z,kite\n1,2025-01-05T10:00:00Z,string\n")
    elif command == "restore":
        app(["backup", str(path), "--data", str(tmp_path / "a")], standalone_mode=False)
    trigger = (
        (reader.PartitionReader, "_assign_partitions") if command == "backup" else (writer.KafkaWriter, "__init__")
    )
    with signal_broker_after(broker, *trigger, signal_number), pytest.raises(UnavailableError, match=broker.address):
        app([command, str(path), "--data", str(tmp_path / "cli"), "--brokers", broker.address], standalone_mode=False)
    assert command != "backup" or not list(tmp_path.glob("shop.zip*"))


def test_an_outage_is_not_a_stuck_partition(broker, cluster, monkeypatch):
    monkeypatch.setattr(worker, "STUCK_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(stuck_partitions, "CHECK_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(admin, "REQUEST_TIMEOUT_SECONDS", 1)

    def fail_commit(*_):
        raise UnavailableError("injected failure")

    monkeypatch.setattr(TransactionalProducer, "commit", fail_commit)
    cluster.produce_orders(EVENTS)
    with cluster.start_worker("a") as handle:
        wait_until(handle.worker.get_problems)
        broker.process.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: not handle.worker.get_problems())
            assert_no_problems(2 * admin.REQUEST_TIMEOUT_SECONDS, handle)
        finally:
            broker.process.send_signal(signal.SIGCONT)
