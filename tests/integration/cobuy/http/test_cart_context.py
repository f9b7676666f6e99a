"""A cart's context and `explain`, through HTTP and the command line."""

import polars as pl
import pytest
import typer

from cobuy.cli.lookup import show_bundles
from cobuy.serving.lookup_service import LookupService
from streams.common.errors import DataError
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import make_order

READ_TOKEN, WRITE_TOKEN = "token-to-read", "token-to-write"
REGION = "São Paulo"
LINES = [{"item_id": name, "category": name, "price": 10} for name in ("tea", "pot", "cup")]


def get_offered_ids(response):
    return sorted(offer["item_id"] for offer in response.raise_for_status().json()["items"])


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Its client sends the read token. The pot is unavailable in REGION."""
    env = {"COBUY_READ_TOKEN": READ_TOKEN, "COBUY_WRITE_TOKEN": WRITE_TOKEN}
    with start_service(tmp_path_factory.mktemp("data"), "--roles", "ingest,serve", env=env) as service:
        client = service.client
        client.headers["Authorization"] = f"Bearer {WRITE_TOKEN}"
        client.post("/v1/orders", json=make_order("1", *LINES)).raise_for_status()
        client.post("/v1/items", json=[{"item_id": "pot", "region": REGION, "available": False}]).raise_for_status()
        client.headers["Authorization"] = f"Bearer {READ_TOKEN}"
        request = {"items": ["tea"], "region": REGION}
        wait_until(lambda: get_offered_ids(client.post("/v1/bundles", json=request)) == ["cup"])
        yield service


def test_an_item_lookup_takes_a_region(service):
    def get_bundles(region):
        return service.client.get("/v1/items/tea/bundles", params={"region": region})

    assert [get_offered_ids(get_bundles(region)) for region in ("", REGION, "north")] == [
        ["cup", "pot"],
        ["cup"],
        ["cup", "pot"],
    ]
    response = get_bundles("x" * 257)
    assert (response.status_code, response.json()) == (400, {"detail": "region: over the length limit of 256"})


def test_explain_requires_the_write_token(service):
    request = {"items": [{"item_id": "tea", "quantity": 2}], "threshold": 25, "explain": True}
    assert service.client.post("/v1/bundles", json=request).status_code == 403
    assert "explanation" not in service.client.post("/v1/bundles", json=request | {"explain": False}).json()
    reply = service.client.post("/v1/bundles", json=request, headers={"Authorization": f"Bearer {WRITE_TOKEN}"}).json()
    assert (reply["gap"], reply["explanation"]["rules"]) == (5, [])
    assert "similar orders" in reply["explanation"]["sources"]["pot"]


def test_the_command_takes_the_context(service, tmp_path):
    path, data = tmp_path / "offers.csv", service.data_directory
    flags = ["--quantity", "tea=2", "--threshold", 25, "--region", REGION, "--community", "students", "--explain"]
    notes = run_cobuy("bundles", "tea", *flags, "--output", path, data=data).stderr
    assert pl.read_csv(path)["item_id"].to_list() == ["cup"]
    assert "The cart is 5 short" in notes
    assert "Sources of cup: similar orders" in notes
    show_bundles(["tea"], exclude_category=["cup"], output=path, data=data)
    assert pl.read_csv(path)["item_id"].to_list() == ["pot"]


@pytest.mark.parametrize(("option", "message"), [("pot=2", "in the cart"), ("2", "ITEM=N"), ("tea=x", "not a number")])
def test_the_command_refuses_an_invalid_quantity(option, message):
    with pytest.raises(typer.BadParameter, match=message):
        show_bundles(["tea"], quantity=[option])


def test_explain_is_refused_on_the_carts_topic():
    lookups = LookupService(settings=None, poller=None, notifier=None, metrics=None)
    with pytest.raises(DataError, match="explain: available only at POST /v1/bundles"):
        lookups.look_up_cart(b'{"items": ["tea"], "explain": true}', "kafka")
