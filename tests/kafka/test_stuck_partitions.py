"""When a worker reports `stuck_partition`."""

import threading

import pytest

from streams.common.errors import UnavailableError
from streams.kafka import stuck_partitions, worker
from streams.kafka.transactions import TransactionalProducer
from tests.support.counting import generate_events
from tests.support.service import wait_until
from tests.support.shops import make_order
from tests.support.workers import assert_no_problems, wait_until_balanced

EVENTS = generate_events(60, day_count=50)


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    monkeypatch.setattr(worker, "STUCK_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(stuck_partitions, "CHECK_INTERVAL_SECONDS", 0.1)


@pytest.mark.parametrize("fault", ["failing", "blocked"])
def test_a_partition_is_reported_until_the_transaction_commits(cluster, monkeypatch, fault):
    is_repaired, commit = threading.Event(), TransactionalProducer.commit

    def commit_after_repair(*arguments):
        if not is_repaired.wait(180 if fault == "blocked" else 0):
            raise UnavailableError("injected failure")
        return commit(*arguments)

    with cluster.start_worker("a") as handle:
        cluster.produce_orders(EVENTS)
        cluster.wait_for_counts(EVENTS, "a")
        monkeypatch.setattr(TransactionalProducer, "commit", commit_after_repair)
        cluster.produce_orders([make_order("late", "a", "b")])
        try:
            wait_until(lambda: len(handle.worker.get_problems()) == 1)
            [problem] = handle.worker.get_problems()
        finally:
            is_repaired.set()
        assert problem.kind == "stuck_partition"
        assert problem.component.startswith(f"{cluster.topics.orders} partition ")
        assert fault == "blocked" or "injected failure" in problem.detail
        wait_until(lambda: not handle.worker.get_problems())


def test_trailing_transaction_markers_are_not_unread_records(cluster):
    with cluster.start_worker("a") as first, cluster.start_worker("b") as second:
        wait_until_balanced(first, second)
        cluster.produce_orders(EVENTS)
        cluster.wait_for_counts(EVENTS)
        wait_until(lambda: assert_no_problems(2 * worker.STUCK_TIMEOUT_SECONDS, first, second) is None)
