"""Workers crash, freeze, join and leave. The final state must equal an independent count of the events."""

import shutil
import signal
import threading
import time

import psutil
import pytest

from streams.kafka import reader
from streams.kafka.recovery import ShardRecovery
from streams.schema.record import SHARD_COUNT
from tests.support.counting import generate_events, shuffle_with_duplicates
from tests.support.service import wait_until
from tests.support.topics import TopicReader
from tests.support.workers import wait_until_balanced

EVENTS, LATER_EVENTS = generate_events(200, day_count=50), generate_events(100, seed=1, day_count=50, first_order=200)
STEPS = ["merge", "produce", "send_offsets", "commit_to_kafka", "commit_to_rocksdb", "build_blocks", "write_blocks"]


@pytest.mark.parametrize("step", STEPS)
def test_a_crash_after_each_step_loses_nothing_and_duplicates_nothing(cluster, step):
    cluster.produce_orders(
        [*shuffle_with_duplicates(EVENTS + [b"bad %d" % number for number in range(20)], duplicate_ratio=0)]
    )
    with cluster.start_faulty_process("a", step, signal.SIGKILL) as process:
        process.join(120)
        assert process.exitcode == -signal.SIGKILL
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")
        dead_letters = TopicReader(cluster.brokers, cluster.topics.dead_letters)
        wait_until(lambda: len(dead_letters.read_records()) >= 20)
    assert len(dead_letters.read_records()) == 20


def test_workers_that_join_and_leave_transfer_their_shards(cluster):
    with cluster.start_worker("a") as first:
        cluster.produce_orders(shuffle_with_duplicates(EVENTS))
        with cluster.start_worker("b") as second:
            wait_until_balanced(first, second)
            cluster.produce_orders(shuffle_with_duplicates(EVENTS + LATER_EVENTS))
            cluster.wait_for_counts(EVENTS + LATER_EVENTS)
            assert cluster.read_counts("a") is None, "a data directory with half of the shards must be incomplete"
        cluster.wait_for_counts(EVENTS + LATER_EVENTS, "a")


@pytest.mark.parametrize("step", ["merge", "send_offsets"])
def test_a_worker_frozen_past_the_timeout_cannot_overwrite_the_successor(cluster, step):
    updates = [
        event | {"updated_at": "2026-01-01T00:00:00+00:00", "region": "W"}
        for event in EVENTS
        if "region" in event and "updated_at" not in event
    ]
    cluster.produce_orders(EVENTS)
    with cluster.start_faulty_process("a", step, signal.SIGSTOP) as frozen:
        wait_until(lambda: psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED)
        with cluster.start_worker("b") as second:
            cluster.produce_orders(updates)
            cluster.wait_for_counts(EVENTS + updates, "b")
            psutil.Process(frozen.pid).resume()
            wait_until(lambda: len(second.get_owned_shards()) == SHARD_COUNT // 2)
            cluster.produce_orders(LATER_EVENTS)
            cluster.wait_for_counts(EVENTS + updates + LATER_EVENTS)
    with cluster.start_worker("from-the-changelog", "a"):
        cluster.wait_for_counts(EVENTS + updates + LATER_EVENTS, "from-the-changelog")


def test_a_deleted_data_directory_is_rebuilt_across_a_rebalance(cluster, monkeypatch):
    cluster.produce_orders(shuffle_with_duplicates(EVENTS))
    with cluster.start_worker("a"):
        cluster.wait_for_counts(EVENTS, "a")
    shutil.rmtree(cluster.directory / "a")
    shutil.rmtree(cluster.directory / "store" / "snapshots")

    is_stalled, restore_batch = threading.Event(), ShardRecovery.restore_batch

    def stall_until_rebalance(recovery):
        if len(recovery.shards) == SHARD_COUNT and recovery.restored_count:
            is_stalled.set()
            time.sleep(0.01)  # in place of the poll timeout
            return 0
        return restore_batch(recovery)

    monkeypatch.setattr(reader, "MAX_BATCH_RECORDS", 10)
    monkeypatch.setattr(ShardRecovery, "restore_batch", stall_until_rebalance)
    with cluster.start_worker("a") as first:
        wait_until(is_stalled.is_set)
        assert not first.worker.is_restored
        with cluster.start_worker("b"):
            cluster.wait_for_counts(EVENTS)
