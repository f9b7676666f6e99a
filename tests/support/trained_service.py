"""A pytest plugin with a small trained service on Kafka, with tokens. The browser and monitoring tests share it.

PYTEST_DONT_REWRITE, since tests import it before pytest loads it.
"""

import random
import shutil
import uuid

import pytest

from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import make_order

READ_TOKEN, WRITE_TOKEN = "token-for-reading", "token-for-writing"
MARKUP = "<img src=x onerror=alert(1)>"  # in a title, a category, a tag, a community and a region
ITEM_GROUPS = [  # co-purchased items and their prices, most frequent first
    {"spaghetti": 2.0, "passata": 3.0, "parmesan": 6.0, "basil": 1.5},
    {"nachos": 2.5, "salsa": 3.5, "guacamole": 4.0, MARKUP: 5.0},
    {"tea": 4.5, "biscuits": 1.0, "honey": 7.0, "lemon": 0.5},
]
PRICES = {name: price for group in ITEM_GROUPS for name, price in group.items()}
COMMUNITIES = ["families", f"students {MARKUP}"]
REGIONS = {"north": (55.9, -3.2), "south": (50.8, -1.1), f"west {MARKUP}": (51.5, -9.0)}
MONTHS = ["2026-01", "2026-02", "2026-03", "2026-04", "2026-05", "2026-06", "2026-07"]


def require_executable(name):
    return shutil.which(name) or pytest.skip(f"there is no `{name}` on PATH")


def make_line(name):
    return {"item_id": name, "title": name.capitalize(), "category": name, "tags": [name], "price": PRICES[name]}


def generate_orders():
    """Yield 80 orders a month. The first item group always sells most; the second grows while the third declines."""
    rng = random.Random(0)
    for month_index, month in enumerate(MONTHS):
        for number in range(80):
            [group] = rng.choices(ITEM_GROUPS, [12, 1 + month_index, 7 - month_index])
            names = [name for index, name in enumerate(group) if rng.random() < 1 - 0.15 * index]
            yield make_order(
                f"{month}-{number}",
                *map(make_line, names),
                time=f"{month}-{1 + number // 3:02}T12:00:00Z",
                community=rng.choice(COMMUNITIES),
                region=rng.choice(list(REGIONS)),
                currency="EUR",
            )


@pytest.fixture(scope="session")
def trained_service(kafka, tmp_path_factory):
    """The running service. Its client sends the write token."""
    directory = tmp_path_factory.mktemp("trained")
    data_directory, regions_path, orders = directory / "data", directory / "regions.csv", list(generate_orders())
    rows = [f"{name},{latitude},{longitude}\n" for name, (latitude, longitude) in REGIONS.items()]
    regions_path.write_text("region,latitude,longitude\n" + "".join(rows))
    env = {
        "COBUY_BROKERS": kafka.address,
        "COBUY_KAFKA__PREFIX": f"trained-{uuid.uuid4().hex[:8]}",
        "COBUY_READ_TOKEN": READ_TOKEN,
        "COBUY_WRITE_TOKEN": WRITE_TOKEN,
        "COBUY_ALERTS__CHECK_SECONDS": "1",
        "COBUY_ALERTS__QUIET_SECONDS": "0",
        "COBUY_ALERTS__MIN_PROBABILITY": "0.01",
        "COBUY_DEMAND__NETWORKS": "1",
    }
    with start_service(data_directory, "--roles", "ingest,serve", env=env) as service:
        client = service.client
        client.headers["Authorization"] = f"Bearer {WRITE_TOKEN}"
        client.post("/v1/orders", json=orders).raise_for_status()
        run_cobuy("import", "--regions", regions_path, data=data_directory, env=env)
        wait_until(lambda: client.get("/v1/status").json()["orders"] == len(orders))
        run_cobuy("train", data=data_directory, env=env)
        wait_until(lambda: all(job["release"] for job in client.get("/v1/status").json()["jobs"].values()))
        wait_until(lambda: client.post("/v1/bundles", json={"items": []}).json()["release"])
        wait_until(lambda: client.get("/v1/regions").json()["rows"])
        wait_until(lambda: client.get("/v1/alerts").json())
        yield service
