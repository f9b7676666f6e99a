from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.recommenders import apply_orders, build_recommender, get_offered_ids, update_item
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_shop import format_item_id

MAIN = format_item_id(0, "main")
ITEM_IDS = st.sampled_from("abcdef")


@cache
def get_shared_recommender():
    return build_recommender(build_snapshot([make_order("1", *"abcdef")]))


@given(st.lists(st.tuples(ITEM_IDS, st.none() | st.lists(ITEM_IDS, unique=True)), max_size=20))
def test_the_stale_lists_are_those_that_offer_an_updated_item(steps):
    recommender, published, expected = get_shared_recommender(), {}, set()
    tracker = recommender.track_invalidations()
    for item_id, offered_ids in steps:
        if offered_ids is None:
            update_item(recommender, item_id, price=2)
            expected |= {source_id for source_id, ids in published.items() if item_id in ids}
        else:
            tracker.record_published(item_id, offered_ids)
            published[item_id] = offered_ids
            expected.discard(item_id)
    stale_ids = []
    while item_id := tracker.get_stale_id():
        stale_ids.append(item_id)
        tracker.record_published(item_id, published[item_id])
    assert sorted(stale_ids) == sorted(expected)


@pytest.mark.parametrize(("field", "offerable_value"), [("available", True), ("never_offer", False)])
def test_an_excluded_item_leaves_every_list_until_it_is_offerable_again(field, offerable_value):
    recommender = build_recommender()
    top_id, tracker = get_offered_ids(recommender, MAIN)[0], recommender.track_invalidations()
    update_item(recommender, top_id, **{field: not offerable_value})
    assert tracker.take_changed_ids() == {top_id}
    assert top_id not in get_offered_ids(recommender, MAIN, limit=200)
    update_item(recommender, top_id, **{field: offerable_value})
    assert MAIN in tracker.take_changed_ids()
    assert get_offered_ids(recommender, MAIN)[0] == top_id


def test_a_new_order_changes_items_and_a_duplicate_changes_none():
    recommender = build_recommender()
    tracker = recommender.track_invalidations()
    for expected in ({MAIN, "napkins"}, set()):
        apply_orders(recommender, {"new": [MAIN, "napkins"]})
        assert tracker.take_changed_ids() == expected
