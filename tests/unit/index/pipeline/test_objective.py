import pytest

from models.bundles.config import BundleConfig
from tests.support.recommenders import build_recommender, get_offered_ids, request_bundle, update_item
from tests.support.shops import build_snapshot, make_order

ORDER_COUNTS = {"cheap": 6, "medium": 4, "expensive": 2, "unpriced": 3}
PRICES = {"cheap": 4, "medium": 10, "expensive": 50, "unpriced": None}


@pytest.fixture(scope="module")
def snapshot():
    """An item's orders are two hours apart, so that they are not a burst."""
    return build_snapshot(
        [
            make_order(
                f"{item_id} {hour}",
                "cart",
                {"item_id": item_id, "price": PRICES[item_id]},
                time=f"2026-03-01T{hour:02}:00:00Z",
            )
            for item_id, order_count in ORDER_COUNTS.items()
            for hour in range(0, 2 * order_count, 2)
        ]
    )


def build_margin_recommender(snapshot, **costs):
    recommender = build_recommender(snapshot, config=BundleConfig(objective="margin"))
    for item_id, cost in costs.items():
        update_item(recommender, item_id, cost=cost)
    return recommender


def test_revenue_is_probability_times_price_and_an_unknown_price_is_the_median(snapshot):
    probabilities = {offer.item_id: offer.score for offer in request_bundle(build_recommender(snapshot), "cart").items}
    assert list(probabilities) == ["cheap", "medium", "unpriced", "expensive"]
    offers = request_bundle(build_recommender(snapshot, config=BundleConfig(objective="revenue")), "cart").items
    assert [offer.item_id for offer in offers] == ["expensive", "medium", "unpriced", "cheap"]
    expected = [probabilities[offer.item_id] * (offer.price or 10) / 50 for offer in offers]
    assert [offer.score for offer in offers] == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(
    ("costs", "expected_ids"),
    [
        ({}, ["expensive", "medium", "unpriced", "cheap"]),
        ({"cheap": 0, "medium": 5, "expensive": 49}, ["cheap", "medium", "unpriced", "expensive"]),
        ({"cheap": 1, "medium": 9}, ["expensive", "cheap", "unpriced", "medium"]),  # unknown margins are 42.5%
        ({"cheap": 5, "medium": 1, "expensive": 10}, ["expensive", "medium", "unpriced", "cheap"]),
    ],
)
def test_margin_ranks_by_probability_times_margin(snapshot, costs, expected_ids):
    assert get_offered_ids(build_margin_recommender(snapshot, **costs), "cart") == expected_ids


def test_costs_that_give_the_same_order_give_the_same_reply(snapshot):
    first, second = (build_margin_recommender(snapshot, expensive=cost, medium=1, cheap=1) for cost in (5, 10))
    assert request_bundle(first, "cart") == request_bundle(second, "cart")
    assert [offer.score for offer in request_bundle(first, "cart").items] == [1, 0.5, 0.333333, 0.25]
    reply = request_bundle(first, "cart", threshold=13)
    assert reply.sets
    assert reply == request_bundle(second, "cart", threshold=13)
