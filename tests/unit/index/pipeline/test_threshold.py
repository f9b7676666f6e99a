from index.schema import CartEntry
from tests.support.recommenders import build_recommender, get_offered_ids, request_bundle, update_item
from tests.support.shops import build_snapshot, make_order


def build_priced_recommender(**prices):
    """Return a recommender for a shop in which item "c", priced 380, has one order with each item of `prices`."""
    lines = [{"item_id": item_id, "price": price} for item_id, price in prices.items()]
    orders = [make_order(line["item_id"], {"item_id": "c", "price": 380}, line) for line in lines]
    return build_recommender(build_snapshot(orders))


def test_money_is_exact_where_floats_are_not():
    assert 0.1 + 0.7 < 0.8 and 0.8 - 0.1 > 0.7
    recommender = build_priced_recommender(exact=0.7, short=0.6999)
    assert get_offered_ids(recommender, "c", subtotal=0.1, threshold=0.8) == ["exact"]


def test_the_smallest_overshoot_wins_among_equal_probabilities():
    recommender = build_priced_recommender(a=90, b=21, d=30, e=19.99)
    assert get_offered_ids(recommender, "c", subtotal=380, threshold=400) == ["b", "d", "a"]


def test_the_subtotal_defaults_to_the_sum_of_the_cart_prices():
    assert request_bundle(build_priced_recommender(a=20), "c", threshold=400).gap == 20


def test_quantities_count_in_the_subtotal():
    recommender = build_priced_recommender(a=20, b=0.0003)
    cart = ["c", CartEntry("a", 2.5), CartEntry("a"), "a", CartEntry("unknown", 9)]
    reply = request_bundle(recommender, *cart, threshold=500)
    assert (reply.gap, reply.unknown_items) == (500 - 380 - 4.5 * 20, ["unknown"])
    assert request_bundle(recommender, CartEntry("b", 0.5), threshold=1).gap == 0.9999  # the subtotal is rounded down
    assert get_offered_ids(recommender, CartEntry("c", 2)) == get_offered_ids(recommender, "c")


def test_overshoot_does_not_outweigh_a_far_higher_probability():
    polish, belt = {"item_id": "polish", "price": 5}, {"item_id": "belt", "price": 30}
    orders = [make_order(str(day), "c", belt, time=f"2026-03-{day:02}T10:00:00Z") for day in range(1, 31)]
    recommender = build_recommender(build_snapshot([make_order("polish", "c", polish), *orders]))
    assert get_offered_ids(recommender, "c", subtotal=70, threshold=75) == ["belt", "polish"]


def test_an_item_of_unknown_price_is_never_offered_for_a_threshold():
    recommender = build_priced_recommender(free=0, unknown=None, known=25)
    update_item(recommender, "free", never_offer=False)
    assert set(get_offered_ids(recommender, "c")) == {"free", "unknown", "known"}
    assert get_offered_ids(recommender, "c", subtotal=380, threshold=400) == ["known"]
    assert get_offered_ids(recommender, "c", threshold=1) == ["known"]


def test_a_set_contains_no_blocked_pair():
    recommender = build_priced_recommender(a=10, b=10, d=13)

    def get_sets():
        sets = request_bundle(recommender, "c", threshold=400).sets
        return [{offer.item_id for offer in offer_set.items} for offer_set in sets]

    assert get_sets() == [{"a", "b"}]
    update_item(recommender, "a", blocked=["b"])
    assert get_sets() in ([{"a", "d"}], [{"b", "d"}])
