import asyncio
import math
import threading
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from prometheus_client import CollectorRegistry, Counter

from cobuy.alerts import delivery
from cobuy.alerts.delivery import DeliveryWorker
from cobuy.alerts.outbox import Outbox, OutboxEntry
from cobuy.alerts.outbox_stores import LocalOutboxStore
from cobuy.alerts.senders import create_http_client, create_sender
from cobuy.config.alerts import AlertConfig, Subscriber
from streams.common.errors import UnavailableError
from tests.support.alerts import SECRET, fail_first_requests, make_alert, start_receiver


@asynccontextmanager
async def open_outbox(store):
    outbox = Outbox(store)
    await outbox.load_changes()
    try:
        yield outbox
    finally:
        await outbox.aclose()


def run_deliveries(store, alerts, receivers, is_finished, retry_seconds=0.01, **settings):
    """Runs workers until the outbox satisfies `is_finished`, and returns the counts of outcomes."""
    outcomes = Counter("outcomes", "", ["outcome"], registry=CollectorRegistry())
    config = AlertConfig(retry_seconds=retry_seconds, **settings)

    async def run():
        async with open_outbox(store) as outbox, create_http_client() as client, asyncio.timeout(60):
            await outbox.add_entries(OutboxEntry(alert, frozenset(receivers)) for alert in alerts)
            senders = {
                name: create_sender(Subscriber(**receiver.subscriber), client) for name, receiver in receivers.items()
            }
            workers = asyncio.gather(
                *(DeliveryWorker(name, senders[name], outbox, config, outcomes).run() for name in senders)
            )
            while not is_finished(outbox):
                await asyncio.sleep(0.005)
            workers.cancel()
            await asyncio.gather(workers, return_exceptions=True)

    asyncio.run(run())
    return {s.labels["outcome"]: s.value for s in outcomes.collect()[0].samples if s.name == "outcomes_total"}


def is_drained(outbox):
    return not outbox.get_pending("shop")


def list_received_tags(server):
    return [body["tag"] for body in server.get_verified_alerts()]


def test_failures_are_retried_after_doubling_delays_and_logged_without_secrets(tmp_path, monkeypatch, caplog):
    delays, sleep = [], asyncio.sleep
    monkeypatch.setattr(delivery.random, "uniform", lambda low, high: 1)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(delays.append(seconds) or 0.001))
    with start_receiver(fail_first_requests(4)) as server, caplog.at_level("DEBUG"):
        outcomes = run_deliveries(
            LocalOutboxStore(tmp_path), [make_alert()], {"shop": server}, is_drained, retry_seconds=100
        )
    assert [delay for delay in delays if delay > 1] == [100, 200, 400, 600]
    assert outcomes == {"failed": 4, "delivered": 1} and list_received_tags(server) == ["linen"]
    assert {headers["webhook-id"] for _, headers in server.requests} == {make_alert().id}
    assert "HTTP 503" in caplog.text and "hush" not in caplog.text and SECRET not in caplog.text


def test_an_endpoint_that_hangs_blocks_no_other(tmp_path):
    released = threading.Event()
    with start_receiver(lambda body: released.wait() and 500) as hanging, start_receiver() as server:
        receivers = {"hanging": hanging, "shop": server}
        outcomes = run_deliveries(
            LocalOutboxStore(tmp_path), [make_alert("linen"), make_alert("silk")], receivers, is_drained
        )
        released.set()
    assert list_received_tags(server) == ["linen", "silk"] and outcomes == {"delivered": 2}


def test_an_alert_that_is_refused_blocks_no_other(tmp_path):
    with start_receiver(lambda body: 400 if body["tag"] == "linen" else 200) as server:
        run_deliveries(
            LocalOutboxStore(tmp_path),
            [make_alert("linen"), make_alert("silk")],
            {"shop": server},
            lambda _: server.accepted,
        )
    assert list_received_tags(server) == ["silk"]


def test_a_restart_delivers_what_was_waiting_and_nothing_else(tmp_path):
    alerts = [make_alert("linen"), make_alert("silk")]
    with start_receiver(lambda body: 200 if body["tag"] == "linen" else 503) as first, start_receiver() as second:
        run_deliveries(
            LocalOutboxStore(tmp_path), alerts, {"shop": first}, lambda outbox: len(outbox.get_pending("shop")) == 1
        )
        run_deliveries(LocalOutboxStore(tmp_path), alerts, {"shop": second}, is_drained)
    assert (list_received_tags(first), list_received_tags(second)) == (["linen"], ["silk"])


def test_a_delivery_is_abandoned_after_three_days(tmp_path):
    old = make_alert(raised=datetime.now(UTC) - timedelta(hours=73))
    with start_receiver(lambda body: 500) as server:
        assert run_deliveries(LocalOutboxStore(tmp_path), [old], {"shop": server}, is_drained) == {
            "failed": 1,
            "abandoned": 1,
        }


def test_an_infinite_give_up_time_never_abandons(tmp_path):
    old = make_alert(raised=datetime(2001, 1, 1, tzinfo=UTC))
    with start_receiver(fail_first_requests(1)) as server:
        outcomes = run_deliveries(
            LocalOutboxStore(tmp_path), [old], {"shop": server}, is_drained, give_up_hours=math.inf
        )
    assert outcomes == {"failed": 1, "delivered": 1}


def test_an_alert_is_not_sent_again_while_the_outbox_is_down(tmp_path):
    class FailingStore(LocalOutboxStore):
        writes = 0

        def write(self, changes):
            self.writes += 1
            if 2 <= self.writes <= 4:
                raise UnavailableError("no broker")
            super().write(changes)

    with start_receiver() as server:
        run_deliveries(FailingStore(tmp_path), [make_alert()], {"shop": server}, is_drained)
    assert len(server.requests) == 1


def test_old_months_are_deleted_durably(tmp_path):
    async def run():
        async with open_outbox(LocalOutboxStore(tmp_path)) as outbox:
            await outbox.add_entries(
                OutboxEntry(make_alert(month=month), frozenset(["shop"])) for month in ("2019-01", "2020-03")
            )
            await outbox.delete_before("2019-03")
            assert len(outbox.get_pending("shop")) == 1
        async with open_outbox(LocalOutboxStore(tmp_path)) as outbox:
            return [alert.month for alert in outbox.list_recent(10)]

    assert asyncio.run(run()) == ["2020-03"]
