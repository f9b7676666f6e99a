"""The job lease in a local directory and on a mock S3 server."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from models.registry import lease
from streams.storage.object_store import ObjectStore
from tests.support.s3 import create_s3_store, run_s3_server


@pytest.fixture(scope="module")
def s3_endpoint():
    with run_s3_server() as endpoint:
        yield endpoint


@pytest.fixture(params=["local", "s3"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "POLL_INTERVAL_SECONDS", 0.02)
    if request.param == "local":
        return ObjectStore(str(tmp_path))
    return create_s3_store(monkeypatch, request.getfixturevalue("s3_endpoint"))


def test_second_job_waits_until_the_first_releases_the_lease(store):
    is_waiting, events = threading.Event(), []

    def record_wait():
        events.append("second waits")
        is_waiting.set()

    def run_second_job():
        with lease.hold_job_lease(store, record_wait):
            events.append("second runs")

    with ThreadPoolExecutor() as pool, lease.hold_job_lease(store, lambda: events.append("first waits")):
        second_job = pool.submit(run_second_job)
        assert is_waiting.wait(60)
        events.append("first runs")
    second_job.result()
    assert events == ["second waits", "first runs", "second runs"]


def test_lease_is_released_when_the_job_raises(store):
    with pytest.raises(ZeroDivisionError), lease.hold_job_lease(store, pytest.fail):
        raise ZeroDivisionError
    with lease.hold_job_lease(store, lambda: pytest.fail("the lease is still held")):
        pass


def test_s3_lease_of_a_crashed_job_expires(s3_endpoint, monkeypatch):
    store = create_s3_store(monkeypatch, s3_endpoint)
    store.put("leases/000000000007", b"")
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    with lease.hold_job_lease(store, lambda: None):
        assert list(store.list_objects("leases")) == ["000000000008"]
