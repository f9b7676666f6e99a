"""Products, rules and the request's context in the filter stage, without a ranker."""

import msgspec
import pytest

from index.schema import decode_cart_request
from streams.common.errors import DataError
from streams.schema.rules import MerchandisingRule
from tests.support.recommenders import build_recommender, get_offered_ids, request_bundle, update_item
from tests.support.shops import build_snapshot, make_order

PRICES = {"shirt-s": 20, "shirt-m": 20, "belt-s": 10, "belt-m": 30, "sock-s": 8, "sock-m": 9, "hat-s": 12, "hat-m": 12}


def make_line(item_id):
    product_id = item_id.partition("-")[0]
    return {"item_id": item_id, "product_id": product_id, "category": product_id, "price": PRICES[item_id]}


def put_rules(recommender, **rules):
    recommender.state.rule_engine.update_rules(msgspec.convert(rules, dict[str, MerchandisingRule]))


def get_product_ids(offers):
    return [offer.product_id for offer in offers]


@pytest.fixture(scope="module")
def snapshot():
    """Shirts sell with belts, less with socks, and never with hats."""
    baskets = 3 * [("shirt-s", "belt-s"), ("shirt-m", "belt-m")] + [("shirt-s", "sock-s"), ("shirt-m", "sock-m")]
    baskets += [("shirt-s", "shirt-m"), ("hat-s",), ("hat-m",)]
    return build_snapshot([make_order(str(index), *map(make_line, basket)) for index, basket in enumerate(baskets)])


@pytest.fixture
def recommender(snapshot):
    return build_recommender(snapshot)


def test_a_list_has_each_product_once_and_none_of_the_cart(recommender):
    assert get_product_ids(request_bundle(recommender, "shirt-s").items) == ["belt", "sock", "hat"]


def test_the_fallback_has_each_product_once(recommender):
    for size in "sm":
        update_item(recommender, f"unsold-{size}", product_id="unsold")
    offers = request_bundle(recommender, "shirt-s").items
    assert get_product_ids(offers) == ["belt", "sock", "hat", "unsold"]
    assert offers[-1].score == 0


def test_a_product_passes_if_one_variant_does(recommender):
    assert get_offered_ids(recommender, "shirt-s", min_price=25) == ["belt-m"]
    assert get_offered_ids(recommender, "shirt-m", max_price=10, categories=["belt"]) == ["belt-s"]
    assert get_offered_ids(recommender, "shirt-s", exclude=["belt-s"])[0] == "belt-m"


def test_pins_have_each_product_once_and_none_of_the_cart(recommender):
    update_item(recommender, "shirt-s", pinned=["shirt-m", "hat-s", "hat-m"])
    put_rules(recommender, socks={"action": "pin", "match": {"products": ["sock", "hat", "shirt"]}})
    offers = request_bundle(recommender, "shirt-s").items
    assert get_product_ids(offers) == ["hat", "sock", "belt"]
    assert [offer.reason for offer in offers[:2]] == ["pinned to shirt-s", "pinned by a rule"]


def test_a_set_has_each_product_once_and_none_of_the_cart(recommender):
    sets = request_bundle(recommender, "shirt-s", subtotal=0, threshold=21).sets
    assert sets
    for offer_set in sets:
        product_ids = get_product_ids(offer_set.items)
        assert len(set(product_ids) - {"shirt"}) == len(product_ids)


def test_a_block_overrides_pins_and_boosts_in_lists_and_sets(recommender):
    update_item(recommender, "shirt-s", pinned=["sock-s"])
    match = {"categories": ["sock"]}
    put_rules(recommender, pin={"action": "pin", "match": match}, up={"action": "boost", "factor": 9, "match": match})
    put_rules(recommender, block={"action": "block", "match": match})
    assert get_product_ids(request_bundle(recommender, "shirt-s").items) == ["belt", "hat"]
    (offer_set,) = request_bundle(recommender, "shirt-s", subtotal=0, threshold=18).sets
    assert set(get_product_ids(offer_set.items)) == {"belt", "hat"}


def test_a_boost_reorders_offers_and_scores_stay_at_most_one(recommender):
    put_rules(recommender, socks={"action": "boost", "factor": 1_000, "match": {"products": ["sock"]}})
    offers = request_bundle(recommender, "shirt-s").items
    assert get_product_ids(offers) == ["sock", "belt", "hat"]
    assert 1 >= offers[0].score > offers[1].score > 0


def test_a_boost_applies_before_the_shortlist_is_cut():
    common_ids = [f"common {number}" for number in range(180)]
    orders = [make_order(str(number), "cart", *common_ids) for number in range(3)]
    recommender = build_recommender(build_snapshot([*orders, make_order("3", "cart", "rare", *common_ids)]))
    assert "rare" not in get_offered_ids(recommender, "cart", limit=160)
    put_rules(recommender, rare={"action": "boost", "factor": 10, "match": {"items": ["rare"]}})
    assert get_offered_ids(recommender, "cart", limit=1) == ["rare"]


def test_a_boost_adds_an_item_that_no_source_has_proposed(recommender):
    update_item(recommender, "unsold", price=5)
    put_rules(recommender, new={"action": "boost", "factor": 10, "match": {"items": ["unsold"]}})
    reply = request_bundle(recommender, "shirt-s", explain=True)
    assert [offer.product_id or offer.item_id for offer in reply.items] == ["belt", "sock", "unsold", "hat"]
    assert reply.explanation.sources["unsold"] == ["boost"]


def test_an_explanation_names_the_rules_and_sources_that_acted(recommender):
    put_rules(
        recommender,
        block={"action": "block", "match": {"products": ["sock"]}},
        pin={"action": "pin", "match": {"items": ["hat-m"]}},
        elsewhere={"action": "block", "match": {"products": ["belt"]}, "regions": ["north"]},
        unmatched={"action": "block", "match": {"products": ["umbrella"]}},
    )
    reply = request_bundle(recommender, "shirt-s", explain=True)
    assert reply.explanation.rules == ["block", "pin"]
    sources = reply.explanation.sources
    assert list(sources) == ["hat-m", "belt-s"]
    assert ("pin" in sources["hat-m"], "similar orders" in sources["hat-m"]) == (True, False)
    assert ("pin" in sources["belt-s"], "similar orders" in sources["belt-s"]) == (False, True)
    assert reply.items == request_bundle(recommender, "shirt-s").items
    assert b"explanation" not in msgspec.json.encode(request_bundle(recommender, "shirt-s"))


def test_excluded_categories_combine_with_those_of_the_cart(recommender):
    update_item(recommender, "tie", category="shirt")
    reply = request_bundle(recommender, "shirt-s", exclude_categories=["belt", "unknown"], new_categories_only=True)
    assert get_product_ids(reply.items) == ["sock", "hat"]


def test_regional_availability_applies_only_in_its_region(recommender):
    update_item(recommender, "belt-s", region="7", available=False)
    first_ids = [get_offered_ids(recommender, "shirt-s", region=region)[0] for region in ("7", 7, "8", "", None)]
    assert first_ids == ["belt-m", "belt-m", "belt-s", "belt-s", "belt-s"]


@pytest.mark.parametrize("field", ["region", "community"])
def test_a_known_region_or_community_is_used_instead_of_inferred(field):
    baskets = 8 * [("north", "scarf")] + 3 * [("south", "sandals")]
    orders = [make_order(str(index), "coat", item_id, **{field: name}) for index, (name, item_id) in enumerate(baskets)]
    recommender = build_recommender(build_snapshot(orders))
    ratios = {}
    for name in ("north", "south", "unknown", None):
        scores = {offer.item_id: offer.score for offer in request_bundle(recommender, "coat", **{field: name}).items}
        ratios[name] = scores["sandals"] / scores["scarf"]
    assert ratios["south"] > ratios[None] == ratios["unknown"] >= ratios["north"]
    assert get_offered_ids(recommender, exclude=["coat"], **{field: "south"})[0] == "sandals"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"item_id": "a", "quantity": 0}, r"items\[0\].quantity: Expected float > 0"),
        ({"quantity": 2}, "missing required field item_id"),
        ({"item_id": "a", "count": 2}, "unknown field"),
    ],
)
def test_an_invalid_cart_entry_is_refused(entry, message):
    with pytest.raises(DataError, match=message):
        decode_cart_request(msgspec.json.encode({"items": [entry]}))
