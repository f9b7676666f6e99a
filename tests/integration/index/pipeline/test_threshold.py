from decimal import Decimal
from functools import cache

from hypothesis import given
from hypothesis import strategies as st

from tests.support.recommenders import build_trained_recommender, request_bundle
from tests.support.synthetic_shop import MEAL_COUNT, format_item_id

get_shared_recommender = cache(build_trained_recommender)


def to_decimal(amount):
    return Decimal(str(amount))


@given(st.integers(0, MEAL_COUNT - 1), st.integers(0, 50_000), st.integers(1, 2_500))
def test_every_offer_and_every_set_closes_the_gap(meal, subtotal_cents, gap_cents):
    item_id, threshold = format_item_id(meal, "main"), (subtotal_cents + gap_cents) / 100
    reply = request_bundle(get_shared_recommender(), item_id, subtotal=subtotal_cents / 100, threshold=threshold)
    gap = Decimal(gap_cents) / 100
    assert to_decimal(reply.gap) == gap
    assert all(to_decimal(offer.price) >= gap for offer in reply.items)
    assert len(reply.items) == 10 or gap > 9
    assert reply.sets or not 2 <= gap <= 25
    for offer_set in reply.sets:
        prices = [to_decimal(offer.price) for offer in offer_set.items]
        assert len({offer.item_id for offer in offer_set.items} - {item_id}) in (2, 3)
        assert sum(prices) - min(prices) < gap <= sum(prices) == to_decimal(offer_set.price)
