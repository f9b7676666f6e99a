import pytest

from index.browsing import build_neighborhood, search_items
from tests.support.recommenders import apply_orders, build_recommender, update_item
from tests.support.shops import build_snapshot, make_order


@pytest.fixture
def recommender():
    orders = [make_order(str(n), {"item_id": "t", "title": "Green Tea"}, "p") for n in range(3)]
    recommender = build_recommender(build_snapshot(orders))
    apply_orders(recommender, {"4": ["t", {"item_id": "e", "title": "Tea cup"}]})
    return recommender


def test_search_uses_live_counts_and_titles(recommender):
    assert [(match.item_id, match.orders) for match in search_items(recommender, "TEA", 5)] == [("t", 4), ("e", 1)]
    update_item(recommender, "t", title="Black coffee")
    for text, expected in (("tea", ["e"]), ("cof bla", ["t"])):
        assert [match.item_id for match in search_items(recommender, text, 5)] == expected


def test_an_exact_id_comes_before_best_sellers(recommender):
    assert [match.item_id for match in search_items(recommender, "e", 5)] == ["e", "t"]
    assert [match.item_id for match in search_items(recommender, "e", 1)] == ["e"]


def test_the_neighborhood_has_live_counts(recommender):
    edges = build_neighborhood(recommender, ["t"], 5).edges
    assert {(edge.item_a, edge.item_b, edge.orders) for edge in edges} == {("t", "p", 3), ("t", "e", 1)}
