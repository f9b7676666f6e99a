from functools import cache

import msgspec
import pytest

from tests.support.recommenders import apply_orders, build_recommender, get_offered_ids, request_bundle, update_item
from tests.support.shops import build_snapshot, make_order

BASKETS = [["blazer-L", "trousers-L"]] * 6 + [["blazer-M", "trousers-M"]] * 3 + [["trousers-S", "socks"], ["hat"]]


@cache
def build_shop(has_products=True):
    """The variants of a product have equal titles and no options."""

    def build_line(item_id):
        name, _, size = item_id.partition("-")
        return {"item_id": item_id, "title": name, "price": 10, "product_id": name if size and has_products else None}

    times = (f"2026-02-{day:02}T10:00:00Z" for day in range(1, 29))
    return build_snapshot(
        [make_order(time, *map(build_line, basket), time=time) for time, basket in zip(times, BASKETS, strict=False)]
    )


@pytest.fixture
def recommender(monkeypatch):
    monkeypatch.setattr("index.cache.STALENESS_SHARE", 100)  # only an invalidation replaces a cached list
    return build_recommender(build_shop())


def get_cached_offer(recommender, item_id):
    return msgspec.json.decode(recommender.item_cache.get_json(item_id, 10, allow_stale=True)[0])["items"][0]


def test_without_options_the_orders_determine_the_variant(recommender):
    assert get_offered_ids(recommender, "blazer-M")[0] == "trousers-M"
    assert get_offered_ids(recommender, "blazer-L")[0] == "trousers-L"
    assert get_offered_ids(recommender) == ["trousers-L", "blazer-L", "hat", "socks"]


def test_a_matching_size_outweighs_a_matching_color_and_higher_sales(recommender):
    update_item(recommender, "blazer-S", product_id="blazer", options={"Size": "s", "color": "Navy"})
    update_item(recommender, "trousers-S", options={"size": "S", "color": "Gray"})
    update_item(recommender, "trousers-L", options={"size": "L", "color": "Navy"})
    assert get_offered_ids(recommender, "blazer-S")[0] == "trousers-S"


def test_the_offered_variant_passes_the_filters(recommender):
    update_item(recommender, "trousers-S", price=30)
    assert get_offered_ids(recommender, "blazer-M", min_price=20) == ["trousers-S"]
    assert get_offered_ids(recommender, "blazer-M", threshold=35) == ["trousers-S"]
    assert get_offered_ids(recommender, "blazer-M", exclude=["trousers-M"])[0] == "trousers-L"


def test_pins_have_one_variant_of_each_product_and_none_of_the_cart(recommender):
    update_item(recommender, "blazer-M", pinned=["blazer-L", "hat", "trousers-L", "trousers-M"])
    assert get_offered_ids(recommender, "blazer-M") == ["hat", "trousers-M", "socks"]


def test_cached_and_published_lists_follow_the_stock_of_every_variant(recommender):
    tracker = recommender.track_invalidations()
    offered_id = get_cached_offer(recommender, "hat")["item_id"]  # a best seller, since "hat" has no co-purchases
    assert offered_id == "trousers-L"
    for is_available, expected in ((False, "trousers-M"), (True, "trousers-L")):
        tracker.record_published("hat", [offered_id])
        update_item(recommender, "trousers-L", available=is_available)
        assert tracker.get_stale_id() == "hat"
        offered_id = get_cached_offer(recommender, "hat")["item_id"]
        assert offered_id == expected


def test_an_order_of_one_variant_changes_the_lists_of_all(recommender):
    assert get_cached_offer(recommender, "blazer-M")["reason"] == "bought with blazer in 9 orders"
    apply_orders(recommender, {"new": ["blazer-L", "trousers-L", "trousers-S"]})
    assert get_cached_offer(recommender, "blazer-M")["reason"] == "bought with blazer in 10 orders"


def test_an_offer_has_its_current_urls_and_never_its_cost(recommender):
    for url in ("https://shop.example/a", "https://shop.example/b"):
        update_item(recommender, "trousers-M", url=url, image_url=f"{url}.png", cost=4)
        offer = get_cached_offer(recommender, "blazer-M")
        assert (offer["product_id"], offer["url"], offer["image_url"]) == ("trousers", url, f"{url}.png")
        assert "cost" not in offer


def test_regrouping_applies_to_lists_at_once_and_to_evidence_after_a_compaction():
    recommender, expected = build_recommender(build_shop(False)), build_recommender(build_shop())
    tracker, sized_ids = (
        recommender.track_invalidations(),
        {item_id for basket in BASKETS for item_id in basket if "-" in item_id},
    )
    assert len(get_offered_ids(recommender, "blazer-M")) == 6  # equal titles merge nothing
    for item_id in sized_ids:
        update_item(recommender, item_id, product_id=item_id.partition("-")[0])
    assert sorted(get_offered_ids(recommender, "blazer-M")) == ["hat", "socks", "trousers-M"]

    assert recommender.state.generator.is_stale
    recommender.state.prepare_compaction()()
    assert request_bundle(recommender, "blazer-M") == request_bundle(expected, "blazer-M")
    assert tracker.get_stale_id() in sized_ids

    for item_id in sized_ids:
        update_item(recommender, item_id, unset=["product_id"])
    recommender.state.prepare_compaction()()
    assert request_bundle(recommender, "blazer-M") == request_bundle(build_recommender(build_shop(False)), "blazer-M")
