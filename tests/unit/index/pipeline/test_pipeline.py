"""The pipeline without a ranker."""

import pytest

from index.pipeline.result import BOUGHT_WITH
from index.schema import CartRequest
from tests.support.recommenders import apply_orders, build_recommender, get_offered_ids, request_bundle, update_item
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_shop import format_item_id

MAIN = format_item_id(0, "main")


@pytest.fixture
def recommender():
    return build_recommender()


def test_the_result_refers_to_items_by_index():
    recommender = build_recommender(build_snapshot([make_order(str(n), "a", "b") for n in range(3)]))
    result = recommender.pipeline.recommend_items(CartRequest(["b", "unknown"]))
    assert result.offers[["offered_item", "reason", "reason_item", "order_count"]].tolist() == [(0, BOUGHT_WITH, 1, 3)]
    assert (result.method, result.sets, result.gap, result.unknown_ids) == ("graph", (), None, ("unknown",))


def test_a_cart_without_known_items_gets_best_sellers():
    orders = [make_order(f"{item_id}{n}", item_id) for count, item_id in enumerate("abc", 1) for n in range(count)]
    recommender = build_recommender(build_snapshot(orders))
    for cart in ([], ["unknown"]):
        reply = request_bundle(recommender, *cart)
        assert (reply.method, reply.release, reply.unknown_items) == ("best sellers", None, cart)
        assert [(offer.item_id, offer.reason) for offer in reply.items] == [(name, "best seller") for name in "cba"]


def test_an_empty_shop_replies_and_uses_the_first_order():
    recommender = build_recommender(build_snapshot([]))
    assert get_offered_ids(recommender, "tea") == []
    apply_orders(recommender, {"1": ["tea", "pot"]})
    assert get_offered_ids(recommender, "tea") == ["pot"]


def test_a_cart_of_hundreds_is_offered_no_cart_item(recommender):
    cart = list(recommender.state.iter_item_ids())[:300]
    offered_ids = get_offered_ids(recommender, *cart)
    assert len(offered_ids) == 10
    assert not set(offered_ids) & set(cart)


def test_pinned_items_come_first_if_they_pass_the_filter(recommender):
    pinned_id = format_item_id(30, "side")
    update_item(recommender, MAIN, pinned=[pinned_id, "not in the catalog"])
    reply = request_bundle(recommender, MAIN)
    assert (reply.items[0].item_id, reply.items[0].reason) == (pinned_id, "pinned to acme main dishaa")
    assert len({offer.item_id for offer in reply.items}) == 10
    assert get_offered_ids(recommender, MAIN, limit=1) == [pinned_id]
    assert pinned_id not in get_offered_ids(recommender, MAIN, categories=["drink"])
    update_item(recommender, pinned_id, available=False)
    assert pinned_id not in get_offered_ids(recommender, MAIN)


def test_a_block_is_symmetric_until_it_is_removed(recommender):
    side = format_item_id(0, "side")
    update_item(recommender, MAIN, blocked=[side], pinned=[side])
    assert side not in get_offered_ids(recommender, MAIN, limit=200)
    assert MAIN not in get_offered_ids(recommender, side, limit=200)
    update_item(recommender, MAIN, blocked=[])
    assert MAIN in get_offered_ids(recommender, side)


def test_filters_use_updated_attributes(recommender):
    side = format_item_id(5, "side")
    update_item(recommender, side, category="gifts", tags=["boxed", "red", "large"], merchant="m")
    assert get_offered_ids(recommender, categories=["gifts"], tags=["large"], merchants=["m"]) == [side]
    assert side not in get_offered_ids(recommender, tags=["acme"], limit=200)


def test_only_the_top_tenth_of_the_catalog_is_labeled_best_seller(recommender):
    apply_orders(recommender, {f"new {number}": ["umbrella"] for number in range(50)})
    offers = request_bundle(recommender, limit=200).items
    assert (offers[0].item_id, offers[0].reason) == ("umbrella", "best seller")
    assert sum(offer.reason == "best seller" for offer in offers) <= 0.1 * len(recommender.state.catalog)
