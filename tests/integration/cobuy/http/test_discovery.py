"""Similar items and sets to sell, over HTTP and from the commands."""

from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import polars as pl
from typer.testing import CliRunner

from cobuy.cli.main import app
from streams.schema.items import ItemUpdate
from tests.support.service import start_service, wait_until
from tests.support.shops import encode_events, make_order, open_ingest_client

CUP_ID = "cup/50%25 é"
TOKENS = {"COBUY_READ_TOKEN": "token-to-read", "COBUY_WRITE_TOKEN": "token-to-write"}
READ_HEADERS, WRITE_HEADERS = ({"Authorization": f"Bearer {token}"} for token in TOKENS.values())


def create_shop(data_directory):
    """One order in ten has a cup and a saucer. Each other order has two unrelated items."""
    start_time = datetime(2026, 1, 1, tzinfo=UTC)
    baskets = [[f"a{index % 19}", f"b{index % 23}"] if index % 10 else [CUP_ID, "saucer"] for index in range(400)]
    orders = [
        make_order(str(index), *basket, time=(start_time + timedelta(hours=index)).isoformat())
        for index, basket in enumerate(baskets)
    ]
    with open_ingest_client(data_directory) as (client, _):
        client.write_orders(encode_events(orders), "test")
        client.write_item_updates(
            [
                ItemUpdate(CUP_ID, title="Blue Tea Cup", price=12, cost=5),
                ItemUpdate("saucer", title="Saucer", price=8, cost=3),
                ItemUpdate("red", title="Red Tea Cup", price=11, cost=4),
            ]
        )


def test_routes_follow_stock_and_reveal_discounts_only_to_the_write_token(tmp_path):
    create_shop(tmp_path)
    with start_service(tmp_path, "--roles", "ingest,serve", env=TOKENS) as service:
        similar_path = f"/v1/items/{quote(CUP_ID, safe='')}/similar"

        def send_get(path, headers=READ_HEADERS):
            return service.client.get(path, headers=headers)

        (offer,) = send_get(similar_path).json()["items"]
        assert (offer["item_id"], offer["price"], "cost" in offer) == ("red", 11, False)
        assert send_get("/v1/items/missing/similar").json() == {"items": [], "unknown_items": ["missing"]}

        (listed,) = send_get("/v1/sets?margin=0.5", WRITE_HEADERS).json()
        assert (listed["titles"], listed["orders"]) == (["Blue Tea Cup", "Saucer"], 40)
        assert (listed["price"], listed["max_discount"], "cost" in listed) == (20, 0.2, False)
        assert send_get("/v1/sets").json() == [listed | {"max_discount": None}]
        assert send_get("/v1/sets?size=3").json() == []
        assert send_get("/v1/sets?margin=0").status_code == 403
        assert send_get("/v1/sets", {}).status_code == send_get(similar_path, {}).status_code == 401
        for path in ("/v1/sets?margin=30", "/v1/sets?margin=nan", "/v1/sets?size=4", f"{similar_path}?limit=0"):
            assert send_get(path, WRITE_HEADERS).status_code == 400
        assert {"/v1/sets", "/v1/items/{item_id}/similar"} <= set(send_get("/openapi.json").json()["paths"])

        updates = [{"item_id": item_id, "available": False} for item_id in ("red", "saucer")]
        service.client.post("/v1/items", json=updates, headers=WRITE_HEADERS).raise_for_status()
        wait_until(lambda: send_get(similar_path).json()["items"] == send_get("/v1/sets").json() == [])


def test_commands_print_and_write_results(tmp_path):
    create_shop(tmp_path / "shop")

    def run_command(*arguments):
        return CliRunner().invoke(app, [*arguments, "--data", str(tmp_path / "shop")])

    assert "Red Tea Cup" in run_command("similar", CUP_ID).output
    assert 'no item with the id "missing"' in str(run_command("similar", "missing").exception)
    assert "Blue Tea Cup + Saucer" in run_command("sets").output
    assert "such as 0.3 for 30%" in str(run_command("sets", "--margin", "30").exception)
    run_command("sets", "--margin", "0.5", "--output", str(tmp_path / "sets.csv"))
    table = pl.read_csv(tmp_path / "sets.csv")
    assert table["titles", "orders", "price", "max_discount"].rows() == [("Blue Tea Cup + Saucer", 40, 20, 0.2)]
