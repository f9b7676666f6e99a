"""A generated fashion shop whose orders contain shipping, protection, tips, gift cards and a free gift."""

import json
import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from cobuy.cli.main import app
from tests.support.fashion_shop import FEES
from tests.support.recommenders import build_recommender, get_offered_ids, request_bundle, update_item
from tests.support.service import start_service, wait_until
from tests.support.shops import build_snapshot, load_local_snapshot, make_order

CLOTHES = {f"{color} {name}": 15 + 9 * index for index, name in enumerate(("socks", "shirt", "skirt", "dress"))
           for color in ("Red", "Blue", "Green", "Black", "White")}  # fmt: skip
OTHER_GOODS = {"Shipping boxes": 9, "French tip nail kit": 12, "Tote bag": 18, "Gift card holder": 6, "Style e-book": 8}
GOODS = CLOTHES | OTHER_GOODS
EXPECTED_REASONS = {title: reason for title, (_, _, reason) in FEES.items()}


def generate_orders(count=600):
    """Each order has two clothes of one color, and one in three has one of OTHER_GOODS. Ids equal titles."""
    rng, orders = random.Random(0), []
    for number in range(count):
        color = rng.choice(list(CLOTHES)).split()[0]
        titles = rng.sample([title for title in CLOTHES if title.startswith(color)], 2)
        prices = {title: GOODS[title] for title in titles + rng.sample(list(OTHER_GOODS), number % 3 == 0)}
        prices |= {title: price for title, (price, probability, _) in FEES.items() if rng.random() < probability}
        lines = [{"item_id": title, "title": title, "price": price} for title, price in prices.items()]
        time = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=number)
        orders.append(make_order(str(number), *lines, time=time.isoformat()))
    return orders


def write_shopify_export(path):
    rows = [
        {
            "Name": f"#{order['order_id']}",
            "Id": 1_000 + int(order["order_id"]),
            "Created at": order["time"],
            "Lineitem quantity": 1,
            "Lineitem name": line["title"],
            "Lineitem price": float(line["price"]),
            "Lineitem sku": "",
            "Lineitem requires shipping": line["title"] in GOODS and "e-book" not in line["title"],
            "Lineitem taxable": line["title"] in GOODS and "e-book" not in line["title"],
        }
        for order in generate_orders()
        for line in order["lines"]
    ]
    pl.DataFrame(rows).write_csv(path)


def write_event_file(path):
    path.write_text("\n".join(map(json.dumps, generate_orders())))


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_in_process(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--data", "shop"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run_in_process


def test_a_shopify_export_offers_all_goods_and_no_fees(run_command, tmp_path):
    write_shopify_export(tmp_path / "orders.csv")
    run_command("import", "orders.csv")
    snapshot = load_local_snapshot(tmp_path / "shop")
    recommender = build_recommender(snapshot)
    assert {offer for title in GOODS for offer in get_offered_ids(recommender, title, limit=50)} == set(GOODS)
    assert set(get_offered_ids(recommender, "unknown", limit=50)) == set(GOODS)
    assert snapshot.counts["units"] == sum(len(order["lines"]) for order in generate_orders())

    (tmp_path / "items.csv").write_text("item_id,never_offer\nGift Card - $25.00,no\nTote bag,yes\n")
    run_command("import", "--items", "items.csv")
    run_command("non-merchandise", "--output", "list.csv")
    listed = pl.read_csv("list.csv")
    assert dict(listed["item_id", "reason"].iter_rows()) == EXPECTED_REASONS | {"Tote bag": "set by the shop"}
    assert listed.filter(never_offer=False)["item_id"].to_list() == ["Gift Card - $25.00"]


@pytest.mark.parametrize(("name", "write_orders"), [("a.csv", write_shopify_export), ("a.jsonl", write_event_file)])
def test_offer_fees_offers_the_items_with_fee_titles(run_command, tmp_path, name, write_orders):
    write_orders(tmp_path / name)
    run_command("import", name, "--offer-fees")
    excluded = load_local_snapshot(tmp_path / "shop").catalog.filter("never_offer")
    assert excluded["item_id"].to_list() == ["Silk scrunchie"]


def test_fees_in_cart_do_not_change_offers():
    recommender = build_recommender(build_snapshot(generate_orders()))
    for title in CLOTHES:
        assert request_bundle(recommender, title, *FEES).items == request_bundle(recommender, title).items
    update_item(recommender, "Shipping", never_offer=False)
    assert "Shipping" in get_offered_ids(recommender, "Red dress")


def test_posted_fees_never_close_a_free_shipping_gap(tmp_path):
    with start_service(tmp_path, "--roles", "ingest,serve") as service:
        client = service.client

        def get_gap_offer_ids(title, gap):
            request = {"items": [title], "threshold": GOODS[title] + gap, "limit": 20}
            reply = client.post("/v1/bundles", json=request).raise_for_status().json()
            offers = reply["items"] + [offer for entry in reply.get("sets") or [] for offer in entry["items"]]
            return {offer["item_id"] for offer in offers}

        client.post("/v1/orders", json=generate_orders()).raise_for_status()
        wait_until(lambda: len(get_gap_offer_ids("Red dress", 6)) == 20)
        offered_ids = {item_id for title in GOODS for gap in (1, 6, 24) for item_id in get_gap_offer_ids(title, gap)}
        assert offered_ids == set(GOODS)
        assert "/v1/non-merchandise" in client.get("/openapi.json").json()["paths"]
        listed = client.get("/v1/non-merchandise").raise_for_status().json()
        assert {item["item_id"]: item["reason"] for item in listed if item["never_offer"]} == EXPECTED_REASONS

        client.post("/v1/items", json=[{"item_id": "Shipping", "never_offer": False}]).raise_for_status()
        wait_until(lambda: "Shipping" in get_gap_offer_ids("Red dress", 6))
