"""From orders receiver subscribers, through the real service."""

import asyncio

import polars as pl
from prometheus_client import CollectorRegistry

from cobuy.alerts.manager import AlertManager
from cobuy.config.settings import load_settings
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import OnDemandWorker
from models.registry.artifact import Model
from models.registry.records import ReleaseMetadata
from tests.support.alerts import generate_monthly_orders, start_receiver
from tests.support.service import TIMEOUT_SECONDS, run_cobuy
from tests.support.shops import encode_events, open_ingest_client

FAST_SETTINGS = {"check_seconds": 0.5, "quiet_seconds": 0, "retry_seconds": 0.1}


def test_only_the_leader_raises_alerts_and_survives_a_damaged_release(tmp_path, caplog):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(generate_monthly_orders("2020-03", silk=5)), "test")
    row = {"month": "2020-03", "community": "women", "tag": "silk", "score": 0.9, "compared_with": "2019-03"}
    model = Model(tables={"trends": pl.DataFrame(row | {"recent_units": 5.0, "last_year_units": 0.0})})

    async def run(shop, server):
        shop.registry.add_release("trends", model, ReleaseMetadata("cpu", 0, [], []))
        next(tmp_path.rglob("*.zip")).write_bytes(b"damaged")
        worker = OnDemandWorker(ShopContext, shop.settings, "background", 0)
        manager, leadership = AlertManager(shop, worker, CollectorRegistry()), asyncio.Event()
        task = asyncio.create_task(manager.run(leadership.is_set))
        await asyncio.sleep(2 * FAST_SETTINGS["check_seconds"])
        assert not caplog.records
        leadership.set()
        await wait_until_async(lambda: "is damaged" in caplog.text)
        shop.registry.add_release("trends", model, ReleaseMetadata("cpu", 0, [], []))
        await wait_until_async(server.get_verified_alerts)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        worker.close()
        return manager.list_recent(10)

    with start_receiver() as server:
        settings = load_settings(data=tmp_path, alerts=FAST_SETTINGS | {"subscribers": {"all": server.subscriber}})
        (alert,) = asyncio.run(run(ShopContext(settings), server))
    assert (alert.kind, alert.tag, alert.id) == ("trend", "silk", server.get_verified_alerts()[0]["id"])


async def wait_until_async(predicate):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not predicate():
            await asyncio.sleep(0.05)


def test_the_command_sends_a_test_alert_and_fails_if_a_subscriber_does(tmp_path):
    with start_receiver() as good, start_receiver(lambda body: 410) as gone:
        tables = (
            f'[alerts.subscribers.{name}]\nwebhook = "{receiver.url}"\nsecret = "{receiver.subscriber["secret"]}"\n'
            for name, receiver in (("good", good), ("gone", gone))
        )
        (tmp_path / "cobuy.toml").write_text("".join(tables))
        result = run_cobuy("alerts", "test", cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr.splitlines()) == (1, ["good: delivered", "gone: not delivered (HTTP 410)"])
    assert good.get_verified_alerts()[0]["kind"] == "test"
