"""Corrections stay exact under forwarding, redelivery, changelog restore and backup restore."""

from streams.ingest.client import IngestClient
from streams.ingest.decoder import EventDecoder
from streams.kafka import import_writer
from streams.kafka.feed import read_ledger
from tests.support.counting import generate_corrections, generate_events, shuffle_with_duplicates
from tests.support.service import wait_until
from tests.support.shops import encode_events, make_order
from tests.support.workers import wait_until_balanced


def test_corrections_survive_forwarding_redelivery_a_lost_disk_and_an_older_backup(cluster):
    originals, client = generate_events(150, day_count=60), cluster.create_ingest_client()
    events = originals + (corrections := generate_corrections(originals))
    with cluster.start_worker("a") as first, cluster.start_worker("b") as second:
        wait_until_balanced(first, second)
        cluster.produce_orders(originals)
        cluster.wait_for_counts(originals)
        backup = [record for update in read_ledger(cluster.kafka) for record in update.records]
        cluster.produce_orders(corrections)
        cluster.wait_for_counts(events)
        assert first.get_order_count("forwarded")
    assert client.restore_orders(backup) == []
    cluster.produce_orders(redelivered := shuffle_with_duplicates(events))
    with cluster.start_worker("c") as handle:
        sent_count = len(backup) + len(redelivered)
        wait_until(lambda: handle.get_order_count("unchanged") == sent_count)
        cluster.wait_for_counts(events, "c")


def test_the_mode_of_an_import_reaches_the_worker(cluster):
    client = cluster.create_ingest_client()
    first, earlier = make_order("1", "a", "b"), make_order("1", "a", "c", time="2026-03-01T09:00:00Z")
    with cluster.start_worker("a"):
        report = client.submit_orders(encode_events([first, earlier]), "test", "table")
        assert report.outcome_counts == {"queued": 2}
        cluster.wait_for_counts([earlier], "a")
        client.submit_orders(encode_events([first]), "test", "replace")
        cluster.wait_for_counts([first], "a")


def import_events(cluster, events):
    client = IngestClient(EventDecoder("UTC"), import_writer.ImportWriter(cluster.kafka), cluster.topics.dead_letters)
    return client.submit_orders(encode_events(events), "test", "table").outcome_counts


def test_an_import_counts_outcomes_only_when_the_ledger_is_current_and_small(cluster, monkeypatch):
    first = [make_order(order_id, "a") for order_id in "123"]
    second = [make_order("1", "b"), make_order("2", "b")]
    assert import_events(cluster, first) == {"new": 3}
    assert import_events(cluster, second) == {"queued": 2}  # no worker has read the first import
    with cluster.start_worker("a"):
        cluster.wait_for_counts(first + second, "a")
        third = [first[0], make_order("2", "c"), first[2], make_order("4", "a")]
        assert import_events(cluster, third) == {"outdated": 1, "changed": 1, "unchanged": 1, "new": 1}
        cluster.wait_for_counts(first + second + third, "a")
        monkeypatch.setattr(import_writer, "MAX_RECORD_COUNT", 2)
        assert import_events(cluster, third) == {"queued": 4}
