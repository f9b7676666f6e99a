import random

import pytest

from index.browsing import search_items
from tests.support.recommenders import (
    apply_orders,
    apply_snapshot_orders,
    build_recommender,
    get_offered_ids,
    request_bundle,
    update_item,
)
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_shop import WATERMARK

FIELD_VALUES = {
    "title": ["green tea", "black tea", "coffee"],
    "category": ["drinks", "gifts"],
    "merchant": ["north", "south"],
    "tags": [["green", "tea"], ["coffee"], ["organic", "fair", "loose", "leaf"]],  # two equal a title's derived tags
    "price": [0, 1.5, 2],
}


def sample_fields(rng, probability):
    fields = {name: rng.choice(values) for name, values in FIELD_VALUES.items() if rng.random() < probability}
    return {"item_id": str(rng.randrange(40)), **fields}


def read_live_catalog(catalog):
    return {
        item_id: (
            title,
            catalog.categories.labels[record["category"]],
            catalog.merchants.labels[record["merchant"]],
            [catalog.tags.labels[code] for code in catalog.tag_codes[record["first_tag"] :][: record["tag_count"]]],
            record["price"] or None,
        )
        for item_id, title, record in zip(catalog.item_ids, catalog.titles, catalog.attributes, strict=False)
    }


@pytest.mark.parametrize("batch_size", [1, 20])
def test_partial_lines_in_any_order_give_the_batch_catalog(batch_size):
    rng = random.Random(batch_size)
    orders = [
        make_order(str(n), sample_fields(rng, 0.4), time=f"2026-03-01T{n // 60:02}:{n % 60:02}:00Z") for n in range(200)
    ]
    rng.shuffle(orders)
    updates = [sample_fields(rng, 0.2) for _ in range(20)]
    recommender = build_recommender(build_snapshot(orders[:40], items=updates[:10]))
    final = build_snapshot(orders, items=updates)
    for start in range(40, len(orders), batch_size):
        apply_snapshot_orders(recommender, final, [order["order_id"] for order in orders[start : start + batch_size]])
        if start == 100:
            for update in updates[10:]:
                update_item(recommender, **update)
    expected = {row[0]: row[1:] for row in final.catalog.select("item_id", *FIELD_VALUES).iter_rows()}
    assert read_live_catalog(recommender.state.catalog) == expected


def test_the_price_is_the_updates_or_else_follows_the_second_sale():
    recommender = build_recommender(
        build_snapshot([make_order(n, "cart", {"item_id": "a", "price": 20}) for n in "12"])
    )

    def apply_sale(order_id, price, time):
        apply_orders(recommender, {order_id: [{"item_id": "a", "price": price}]}, WATERMARK + time * 10**11)
        return request_bundle(recommender, "cart").items[0].price

    assert [apply_sale("new", 25, 1), apply_sale("late", 25, -1), apply_sale("newer", 25, 2)] == [20, 20, 25]
    apply_orders(recommender, {"new": []})
    assert request_bundle(recommender, "cart").items[0].price == 20
    update_item(recommender, "a", price=30)
    assert [apply_sale("3", 26, 3), apply_sale("4", 26, 4)] == [30, 30]


def test_a_cancelled_order_no_longer_describes_an_item():
    recommender = build_recommender(build_snapshot([make_order("1", "cart", {"item_id": "a", "title": "Milk"})]))
    apply_orders(recommender, {"2": [{"item_id": "a", "title": "TEST", "category": "test", "price": 9}]}, WATERMARK + 1)
    assert recommender.item_cache.get_reply("cart").items[0].title == "TEST"
    apply_orders(recommender, {"2": []})
    (offer,) = recommender.item_cache.get_reply("cart").items
    assert (offer.title, offer.category, offer.price) == ("Milk", None, None)
    assert search_items(recommender, "test", 5) == []


def test_a_new_version_that_only_adds_a_category_takes_effect():
    recommender = build_recommender(build_snapshot([make_order("1", "cart", "a")]))
    apply_orders(recommender, {"1": ["cart", {"item_id": "a", "category": "dairy"}]}, WATERMARK - 10**12)
    assert get_offered_ids(recommender, "cart", categories=["dairy"]) == ["a"]


def test_a_stale_list_of_a_retracted_item_can_be_published():
    recommender = build_recommender(build_snapshot([make_order("1", "a", "b")]))
    tracker = recommender.track_invalidations()
    tracker.record_published("a", ["b"])
    apply_orders(recommender, {"1": []})
    assert tracker.get_stale_id() == "a"
    tracker.record_published("a", [])
    assert tracker.get_stale_id() is None


def test_retracting_an_older_order_reverts_the_price_that_it_supplied():
    recommender = build_recommender(build_snapshot([make_order("1", {"item_id": "a", "price": 20})]))
    apply_orders(recommender, {"priced": [{"item_id": "a", "price": 15}]}, WATERMARK + 1)
    apply_orders(recommender, {"unpriced": ["a"]}, WATERMARK + 2)
    apply_orders(recommender, {"priced": []})
    assert search_items(recommender, "a", 1)[0].price == 20


def test_an_item_is_not_offered_without_active_orders():
    recommender = build_recommender()
    apply_orders(recommender, {"a": ["kettle", "descaler"], "b": ["kettle", "filter"]})
    apply_orders(recommender, {"a": []})
    assert "descaler" not in get_offered_ids(recommender, "kettle", limit=200)
    assert not recommender.state.catalog.is_offerable("descaler")
    assert search_items(recommender, "descaler", 5) == []
    assert request_bundle(recommender, "descaler").unknown_items == ["descaler"]


def test_a_field_comes_from_the_lines_again_when_the_override_is_removed():
    recommender = build_recommender(build_snapshot([make_order("1", "cart", {"item_id": "a", "price": 2})]))
    update_item(recommender, "a", title="Set", price=9)
    apply_orders(recommender, {"2": [{"item_id": "a", "title": "Sold"}]}, WATERMARK + 1)
    update_item(recommender, "a", unset=["title", "price"])
    (offer,) = request_bundle(recommender, "cart").items
    assert (offer.title, offer.price) == ("Sold", 2)
