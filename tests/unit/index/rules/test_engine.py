"""Merchandising rules, as the replies of a recommender show them."""

import json
import random
from datetime import UTC, datetime
from math import prod

import msgspec
import numpy as np
import pytest

from index.rules.factors import compute_rule_factors
from streams.schema.rules import MerchandisingRule
from tests.support.recommenders import apply_orders, build_recommender, get_offered_ids, request_bundle, update_item

MAIN, SIDE, UNRELATED = "main-acme-aa", "side-acme-aa", "sauce-bolt-bb"
START_TIME = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


@pytest.fixture
def recommender():
    return build_recommender()


def put_rule(recommender, action, match, rule_id="rule", **fields):
    rule = msgspec.convert({"action": action, "match": match, **fields}, MerchandisingRule)
    recommender.state.rule_engine.update_rules({rule_id: rule})


def get_cached_ids(recommender, item_id):
    body, _ = recommender.item_cache.get_json(item_id, 10, allow_stale=True)
    return [offer["item_id"] for offer in json.loads(body)["items"]]


def test_a_block_beats_boosts_and_pins_in_every_part_of_a_reply(recommender):
    update_item(recommender, MAIN, pinned=[SIDE])
    put_rule(recommender, "boost", {"categories": ["side"]}, "boost", factor=1_000)
    put_rule(recommender, "pin", {"items": [SIDE]}, "pin")
    assert get_offered_ids(recommender, MAIN)[0] == SIDE
    put_rule(recommender, "block", {"categories": ["SIDE"]})
    for cart, options in (([MAIN], {"limit": 200}), ([], {"limit": 200}), ([MAIN], {"subtotal": 0, "threshold": 12})):
        reply = request_bundle(recommender, *cart, **options)
        offers = reply.items + [offer for offer_set in reply.sets for offer in offer_set.items]
        assert offers
        assert "side" not in {offer.category for offer in offers}


def test_a_rule_that_names_a_product_still_matches_after_the_product_gets_an_id(recommender):
    update_item(recommender, SIDE, title="Wool Belt - M", product_id="Wool Belt")
    put_rule(recommender, "block", {"products": ["wool belt"]})
    assert SIDE not in get_offered_ids(recommender, MAIN)
    update_item(recommender, SIDE, product_id="8001")
    assert SIDE not in get_offered_ids(recommender, MAIN)
    update_item(recommender, SIDE, title="Silk Belt - M")
    assert SIDE in get_offered_ids(recommender, MAIN)


def test_a_boost_offers_an_item_that_retrieval_misses_and_a_factor_under_one_buries(recommender):
    original_ids = get_offered_ids(recommender, MAIN)
    update_item(recommender, "unsold", brand="Acme")
    put_rule(recommender, "boost", {"items": original_ids[:1]}, factor=0.001)
    assert get_offered_ids(recommender, MAIN)[0] == original_ids[1]
    recommender.state.rule_engine.update_rules({"rule": None})
    assert get_offered_ids(recommender, MAIN) == original_ids
    assert "unsold" not in get_offered_ids(recommender, MAIN, limit=100)
    put_rule(recommender, "boost", {"brands": ["acme"]}, factor=1_000)
    assert "unsold" in get_offered_ids(recommender, MAIN, limit=100)


def test_pins_keep_their_listed_order_and_obey_filters_and_stock(recommender):
    put_rule(recommender, "pin", {"items": [UNRELATED.upper(), "future", "drink-bolt-bc", MAIN]})
    assert get_cached_ids(recommender, MAIN)[:2] == [UNRELATED, "drink-bolt-bc"]
    assert MAIN not in get_cached_ids(recommender, MAIN)
    assert get_offered_ids(recommender, MAIN, categories=["drink"])[0] == "drink-bolt-bc"
    update_item(recommender, "future", title="New")
    assert get_cached_ids(recommender, MAIN)[:3] == [UNRELATED, "future", "drink-bolt-bc"]
    update_item(recommender, UNRELATED, available=False)
    assert get_cached_ids(recommender, MAIN)[:2] == ["future", "drink-bolt-bc"]


def test_a_broad_pin_follows_the_best_sellers(recommender):
    put_rule(recommender, "pin", {"categories": ["drink"]})
    original_ids = get_cached_ids(recommender, MAIN)
    orders = {f"new {number}": [{"item_id": "tea", "category": "drink"}, f"other {number}"] for number in range(100)}
    apply_orders(recommender, orders)
    assert set(get_offered_ids(recommender, MAIN)) - set(original_ids) == {"tea"}
    apply_orders(recommender, {order_id: [] for order_id in orders})
    assert get_offered_ids(recommender, MAIN) == original_ids


def test_cart_and_region_conditions_must_both_hold(recommender):
    put_rule(recommender, "pin", {"items": [UNRELATED]}, cart={"categories": ["Main"]}, regions=["US-CA"])
    assert get_offered_ids(recommender, SIDE, MAIN, region="us-ca")[0] == UNRELATED
    for cart, region in (([MAIN], None), ([MAIN], "US-NY"), ([SIDE], "US-CA"), ([], "US-CA")):
        assert get_offered_ids(recommender, *cart, region=region)[0] != UNRELATED


def test_cached_replies_and_listeners_follow_the_start_and_the_end_of_a_rule(recommender, monkeypatch):
    def set_clock(seconds):
        monkeypatch.setattr("index.rules.engine.get_unix_time", lambda: START_TIME + seconds)

    set_clock(-1)
    changes, engine = [], recommender.state.rule_engine
    engine.on_change = changes.append
    put_rule(
        recommender, "block", {"items": [SIDE]}, starts_at="2027-03-01T00:00:00Z", ends_at="2027-03-01T01:01:00+01:00"
    )
    for seconds, is_blocked, change_count in ((-1, False, 0), (0, True, 1), (59, True, 1), (60, False, 2)):
        set_clock(seconds)
        assert (SIDE not in get_cached_ids(recommender, MAIN)) == is_blocked
        assert [change.as_offer.tolist() for change in changes] == [
            recommender.state.catalog.find_items([SIDE])
        ] * change_count


def test_a_cached_reply_drops_an_item_whose_new_price_is_blocked(recommender):
    put_rule(recommender, "block", {"min_price": 50})
    assert SIDE in get_cached_ids(recommender, MAIN)
    apply_orders(recommender, {f"new {number}": [{"item_id": SIDE, "price": 50}] for number in range(5)})
    assert SIDE not in get_cached_ids(recommender, MAIN)


@pytest.mark.parametrize("seed", range(3))
def test_factors_equal_a_direct_evaluation_as_rules_and_items_change(recommender, seed):
    rng, engine, labels = random.Random(seed), recommender.state.rule_engine, ["Straße", "STRASSE", "b", "B", "c"]
    fields = {"products": "product_id", "categories": "category", "brands": "brand", "merchants": "merchant"}
    items, rules = {}, {}

    def sample_match():
        values = {name: rng.sample(labels, 2) for name in (*fields, "tags")}
        values |= {"items": [f"NEW {rng.randrange(80)}" for _ in range(40)], "min_price": 2, "max_price": 3}
        return dict(rng.sample(list(values.items()), rng.randint(1, 2)))

    def is_match(match, item_id):
        item, price = items[item_id], items[item_id]["price"]
        values = {name: [item[field]] for name, field in fields.items()} | {"items": [item_id], "tags": item["tags"]}
        listed = (({*map(str.casefold, match[name])}, values[name]) for name in match.keys() & values.keys())
        is_priced = price > 0 or not match.keys() & {"min_price", "max_price"}
        is_in_range = is_priced and match.get("min_price", 0) <= price <= match.get("max_price", 9)
        return is_in_range and all(allowed & {*map(str.casefold, own)} for allowed, own in listed)

    for _ in range(60):
        item_id, rule_id = f"new {rng.randrange(80)}", str(rng.randrange(6))
        items[item_id] = {field: rng.choice(labels) for field in fields.values()}
        items[item_id] |= {"tags": rng.sample(labels, rng.randint(1, 2)), "price": rng.randrange(5)}
        update_item(recommender, item_id, **items[item_id])
        if rng.random() < 0.3:
            rules.pop(rule_id, None)
            engine.update_rules({rule_id: None})
        elif rng.random() < 0.5:
            factor, match, cart = rng.choice([0, 0.5, 3]), sample_match(), rng.choice([None, sample_match()])
            rules[rule_id] = factor, match, cart
            put_rule(recommender, "boost" if factor else "block", match, rule_id, factor=factor or None, cart=cart)
        cart_ids, find_items = rng.choices(list(items), k=2), recommender.state.catalog.find_items
        applicable = [rule for rule in rules.values() if not rule[2] or any(is_match(rule[2], key) for key in cart_ids)]
        expected = [prod(factor for factor, match, _ in applicable if is_match(match, key)) for key in items]
        factors = engine.evaluate_rules(find_items(cart_ids), None).factors
        assert compute_rule_factors(factors, np.array(find_items(items), np.int32)).tolist() == expected


@pytest.mark.parametrize("factor", [0.001, 1_000])
def test_many_boosts_neither_overflow_nor_block(recommender, factor):
    for number in range(20):
        put_rule(recommender, "boost", {"items": [SIDE]}, str(number), factor=factor)
    offers = request_bundle(recommender, MAIN, categories=["side"], limit=200).items
    assert SIDE in [offer.item_id for offer in offers]
    assert all(0 <= offer.score <= 1 for offer in offers)
