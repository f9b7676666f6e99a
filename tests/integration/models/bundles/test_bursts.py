"""Thirty identical orders of an established item and a test product, with a trained ranker."""

import numpy as np
import pytest

from models.bundles.training.pipeline import train_model
from models.common.job import JobContext
from tests.support import shops
from tests.support.recommenders import apply_orders, build_recommender, get_offered_ids, request_bundle
from tests.support.synthetic_shop import CONFIG, START_TIME, format_item_id, generate_orders, train_release

MAIN = format_item_id(0, "main")


def build_burst_snapshot(order_count, time):
    burst = [shops.make_order(f"test {number:02}", MAIN, "test product", time=time) for number in range(order_count)]
    return shops.build_snapshot(generate_orders(1_600) + burst)


@pytest.mark.parametrize("has_release", [False, True])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_burst_takes_over_neither_an_item_nor_the_best_sellers(has_release, is_restarted):
    release = train_release() if has_release else None
    if is_restarted:
        recommender = build_recommender(build_burst_snapshot(30, "2026-03-02T00:00:00Z"), release)
    else:
        recommender = build_recommender(release=release)
        apply_orders(recommender, {f"test {number}": [MAIN, "test product"] for number in range(30)})
    assert "test product" not in get_offered_ids(recommender, MAIN, limit=5)
    assert "test product" not in get_offered_ids(recommender)
    offer = request_bundle(recommender, "test product").items[0]
    assert offer.item_id == MAIN
    assert offer.reason.endswith(" in at least 1 order")


def test_a_burst_trains_the_same_model_as_the_first_order():
    time = START_TIME.replace(month=2).isoformat()
    model, expected = (train_model(build_burst_snapshot(count, time), CONFIG, JobContext()) for count in (30, 1))
    assert model.metadata == expected.metadata
    for name in ("link_weights", "head_weights"):
        np.testing.assert_allclose(model.arrays[name], expected.arrays[name], rtol=1e-4)
    np.testing.assert_array_equal(model.arrays["outputs"][:, -1], expected.arrays["outputs"][:, -1])  # popularity
    assert model.tables["head_items"].equals(expected.tables["head_items"])
