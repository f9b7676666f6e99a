"""What a job run stores, for each outcome of training."""

import numpy as np
import pytest

from cobuy.config.settings import load_settings
from cobuy.operations.training import run_job
from cobuy.runtime.concurrency import Notifier
from cobuy.runtime.shop import ShopContext
from cobuy.serving.release_poller import ReleasePoller
from models.jobs import JOBS
from models.registry.artifact import Model
from tests.support.shops import encode_events, make_order, open_ingest_client


@pytest.fixture
def shop(tmp_path):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events([make_order("1", "a")]), "test")
    return ShopContext(load_settings(data=tmp_path))


def train_stub_model(shop, monkeypatch, value, **options):
    monkeypatch.setattr(JOBS["demand"], "train", lambda *_: Model({"weights": np.array([1 / value])}))
    return run_job(shop, "demand", **options)


def test_a_job_skips_until_the_orders_or_the_month_change(shop, monkeypatch):
    assert train_stub_model(shop, monkeypatch, 1).number == 1
    assert train_stub_model(shop, monkeypatch, 2) is None
    assert train_stub_model(shop, monkeypatch, 2, month=24_300).number == 2
    with shop.open_ingest_client() as client:
        client.write_orders(encode_events([make_order("1", "a")]), "a repeat")
    assert train_stub_model(shop, monkeypatch, 2, month=24_300) is None
    with shop.open_ingest_client() as client:
        client.write_orders(encode_events([make_order("2", "a")]), "test")
    assert train_stub_model(shop, monkeypatch, 2, month=24_300).number == 3


def test_nan_or_a_crash_leaves_the_last_good_release_live(shop, monkeypatch):
    good = train_stub_model(shop, monkeypatch, 1)
    assert "NaN" in train_stub_model(shop, monkeypatch, float("nan"), force=True).refusal_reason
    with pytest.raises(ZeroDivisionError):
        train_stub_model(shop, monkeypatch, 0, force=True)
    assert shop.require_release("demand").id == good.id
    assert shop.registry.read_last_run("demand").outcome == "failed"
    assert train_stub_model(shop, monkeypatch, 1) is not None, "a failed run is not mistaken for an unchanged one"


def test_a_server_skips_a_damaged_release(shop, monkeypatch):
    good, damaged = train_stub_model(shop, monkeypatch, 1), train_stub_model(shop, monkeypatch, 2, force=True)
    shop.object_store.put(f"releases/demand/models/{damaged.checksum}.zip", b"half")
    poller = ReleasePoller(shop, Notifier(), should_load_models=True)
    poller.poll_job("demand")
    assert poller.releases["demand"].id == good.id
    assert damaged.id in poller.statuses["demand"].damage
    assert train_stub_model(shop, monkeypatch, 3).number == 3, "unchanged orders do not prevent its replacement"
