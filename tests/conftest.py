import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.support.broker import BrokerUnavailableError, start_broker

os.environ.setdefault("OMP_NUM_THREADS", "1")  # parallel test processes share the cores
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that is skipped for any reason but a GPU")


def pytest_itemcollected(item):
    """Mark each test with its directory under tests/, which says what it needs."""
    item.add_marker(item.path.relative_to(Path(__file__).parent).parts[0])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "GPU" not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def kafka():
    """The broker that TEST_BROKERS names, otherwise a temporary Apache Kafka."""
    if address := os.environ.get("TEST_BROKERS"):
        yield SimpleNamespace(address=address)
        return
    try:
        with start_broker() as broker:
            yield broker
    except BrokerUnavailableError as error:
        pytest.skip(f"{error}; or name a broker in TEST_BROKERS")


@pytest.fixture
def prefix():
    """A unique prefix for a test's topics and consumer groups."""
    return f"test-{uuid.uuid4().hex[:8]}"
