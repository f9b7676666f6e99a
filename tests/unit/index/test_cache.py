"""Compares cached item lookups with the same lookups through the pipeline."""

import msgspec
import pytest

from index import cache
from index.schema import CartReply
from tests.support.recommenders import apply_orders, build_recommender, request_bundle, update_item
from tests.support.synthetic_shop import format_item_id

MAIN, UNRELATED = format_item_id(0, "main"), format_item_id(30, "side")


@pytest.fixture
def recommender():
    recommender = build_recommender()
    recommender.item_cache.get_reply(MAIN)
    return recommender


def get_cached_reply(recommender, item_id=MAIN, limit=10):
    return msgspec.json.decode(recommender.item_cache.get_json(item_id, limit, allow_stale=True)[0], type=CartReply)


@pytest.mark.parametrize("limit", [1, 10, 11])
def test_a_cached_reply_equals_the_pipelines(recommender, limit):
    for item_id in (MAIN, "unknown"):
        assert get_cached_reply(recommender, item_id, limit) == request_bundle(recommender, item_id, limit=limit)


@pytest.mark.parametrize(
    "apply_change",
    [
        lambda recommender, top_id: apply_orders(recommender, {"new": [MAIN, top_id]}),
        lambda recommender, top_id: update_item(recommender, top_id, available=False),
        lambda recommender, top_id: update_item(recommender, top_id, blocked=[MAIN]),
        lambda recommender, top_id: update_item(recommender, MAIN, blocked=[top_id]),
        lambda recommender, top_id: update_item(recommender, MAIN, pinned=[UNRELATED]),
    ],
)
def test_a_change_to_the_item_or_an_offer_invalidates_the_reply(recommender, apply_change):
    before = get_cached_reply(recommender)
    apply_change(recommender, before.items[0].item_id)
    assert before != get_cached_reply(recommender) == request_bundle(recommender, MAIN)


def test_a_pinned_item_is_offered_as_soon_as_it_is_in_the_catalog(recommender):
    update_item(recommender, MAIN, pinned=["gift"])
    get_cached_reply(recommender)
    update_item(recommender, "gift", price=1)
    assert get_cached_reply(recommender).items[0].item_id == "gift"


def test_prices_and_titles_are_always_current(recommender):
    top_id = get_cached_reply(recommender).items[0].item_id
    apply_orders(recommender, {f"new {n}": [{"item_id": top_id, "price": 77}] for n in range(2)})
    offer = get_cached_reply(recommender).items[0]
    assert (offer.item_id, offer.price) == (top_id, 77)
    update_item(recommender, top_id, title="Renamed")
    assert get_cached_reply(recommender).items[0].title == "Renamed"


def test_other_orders_take_effect_once_they_exceed_max_staleness(recommender):
    before, order_count = get_cached_reply(recommender), recommender.item_cache.max_staleness
    apply_orders(
        recommender,
        {f"new {n}": [before.items[-1].item_id, format_item_id(n + 10, "side")] for n in range(order_count)},
    )
    assert before == get_cached_reply(recommender) != request_bundle(recommender, MAIN)
    apply_orders(recommender, {f"more {n}": [UNRELATED] for n in range(2)})
    assert get_cached_reply(recommender) == request_bundle(recommender, MAIN)


@pytest.mark.parametrize("as_json", [False, True])
def test_a_lookup_that_allows_no_staleness_reflects_every_order(recommender, as_json):
    before, item_cache = get_cached_reply(recommender), recommender.item_cache
    apply_orders(
        recommender, {f"new {n}": [before.items[-1].item_id, format_item_id(n + 10, "side")] for n in range(5)}
    )
    body = item_cache.get_json(MAIN, 10, allow_stale=False)[0] if as_json else None
    reply = msgspec.json.decode(body, type=CartReply) if as_json else item_cache.get_reply(MAIN)
    assert before != reply == request_bundle(recommender, MAIN)


def test_the_least_recently_used_bodies_are_evicted_by_size(monkeypatch):
    monkeypatch.setattr(cache, "MAX_JSON_BYTES", 6_000)  # two bodies of ten offers, or several of one
    item_cache = build_recommender().item_cache

    def get_body(meal, limit=10):
        return item_cache.get_json(format_item_id(meal, "main"), limit, allow_stale=True)[0]

    first, second = get_body(0), get_body(1)
    assert get_body(0) is first
    get_body(2)
    assert get_body(0) is first
    assert get_body(1) is not second
    short_bodies = [get_body(meal, limit=1) for meal in range(5)]
    assert all(get_body(meal, limit=1) is body for meal, body in enumerate(short_bodies))


def test_items_that_share_a_slot_get_their_own_replies(monkeypatch):
    monkeypatch.setattr(cache, "SLOT_COUNT", 3)
    recommender = build_recommender()
    for item_id in 2 * list(recommender.state.iter_item_ids())[:10]:
        assert get_cached_reply(recommender, item_id) == request_bundle(recommender, item_id)
