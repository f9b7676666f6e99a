import pytest

from index.pipeline.filters import build_item_filter, find_indexed_items
from index.pipeline.query import resolve_cart
from index.rules.factors import NO_RULE_FACTORS
from index.schema import CartRequest
from tests.support.recommenders import apply_orders, build_recommender, get_offered_ids, update_item
from tests.support.shops import build_snapshot, make_order

ITEMS = [{"item_id": f"{n:04}", "category": f"c{n % 2}", "merchant": f"m{n % 601}", "price": 1} for n in range(3_000)]


@pytest.fixture(scope="module")
def snapshot():
    return build_snapshot([make_order("1", {"item_id": "sold", "price": 1})], items=ITEMS)


def test_only_the_most_selective_posting_list_is_read(snapshot):
    state, request = build_recommender(snapshot).state, CartRequest([], categories=["c0"], merchants=["m7"])
    item_filter = build_item_filter(state.catalog, request, resolve_cart(state.catalog, []), None, NO_RULE_FACTORS)
    items, is_exhaustive = find_indexed_items(state.attribute_index, item_filter, 50)
    assert (sorted(items.tolist()), is_exhaustive) == ([7, 608, 1209, 1810, 2411], True)


def test_items_in_stock_are_found_at_the_end_of_a_posting_list():
    snapshot = build_snapshot([], items=[item | {"available": item["item_id"] > "2995"} for item in ITEMS])
    assert sorted(get_offered_ids(build_recommender(snapshot), categories=["c1"])) == ["2997", "2999"]


def test_an_item_is_found_by_updated_price(snapshot):
    recommender = build_recommender(snapshot)
    update_item(recommender, "2999", price=50)
    update_item(recommender, "new", price=60)
    apply_orders(recommender, {order_id: [{"item_id": "sold", "price": 70}] for order_id in "23"})
    assert set(get_offered_ids(recommender, min_price=2)) == {"2999", "new", "sold"}


def test_an_item_last_sold_before_the_window_needs_an_item_update_to_fill_a_list():
    orders = [make_order("old", "vhs", time="2019-01-01"), *(make_order(str(n), "tea") for n in range(30))]
    recommender = build_recommender(build_snapshot(orders))
    assert get_offered_ids(recommender) == ["tea"]
    update_item(recommender, "vhs", available=True)
    assert get_offered_ids(recommender) == ["tea", "vhs"]
