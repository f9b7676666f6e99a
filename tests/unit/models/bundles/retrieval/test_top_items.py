from itertools import permutations

import numpy as np
import polars as pl
import pytest

from models.bundles.data.baskets import Baskets
from models.bundles.retrieval import top_items
from models.bundles.retrieval.model_arrays import ItemMapping
from models.bundles.retrieval.top_items import ADJACENT, EASE_RIDGE, EASE_WEIGHT_SCALE, TOGETHER, TopItemModel
from models.bundles.training.ease import RIDGE_PER_ORDER, fit_ease
from streams.common.time import DAY
from tests.support.synthetic_shop import WATERMARK, build_order_lines

ITEM_IDS = pl.Series("item_id", list("abcdefghijk"))
RNG = np.random.default_rng(0)
ORDERS = {str(index): RNG.choice(ITEM_IDS[:6], RNG.integers(2, 6), replace=False).tolist() for index in range(80)}


def build_baskets(orders, time=WATERMARK):
    return Baskets.from_lines(build_order_lines(orders, time), ITEM_IDS)


def build_top_item_model():
    """Items a to h have slots; g and h were only sold alone."""
    past = build_baskets(ORDERS | {f"{item_id}{index}": [item_id] for item_id in "gh" for index in range(9)})
    return TopItemModel(
        fit_ease(past, ITEM_IDS, "cpu"), ItemMapping(ITEM_IDS, np.arange(len(ITEM_IDS))), past, WATERMARK
    )


def test_ease_column_is_a_ridge_regression_on_the_other_items():
    model = fit_ease(build_baskets(ORDERS), ITEM_IDS, "cpu")
    top_ids = model.tables["head_items"].to_series()
    rows = np.array([[(item_id in items) / len(items) ** 0.25 for item_id in top_ids] for items in ORDERS.values()])
    predictors = rows[:, 1:]
    penalty = np.diag(EASE_RIDGE + RIDGE_PER_ORDER * np.square(predictors).sum(axis=0))
    expected = np.linalg.solve(predictors.T @ predictors + penalty, predictors.T @ rows[:, 0])
    assert model.arrays["head_weights"][1:, 0] / EASE_WEIGHT_SCALE == pytest.approx(expected, abs=1e-3)


def test_pair_counts_match_brute_force_after_an_order_is_added_and_removed():
    model, time = build_top_item_model(), WATERMARK + 9 * DAY
    cancelled = build_baskets({"cancelled": list("abg")}, time)
    model.add_orders(cancelled, time)
    model.remove_orders(cancelled, time)
    expected = np.zeros_like(model.pairs.pair_counts)
    for items in ORDERS.values():
        slots = model.pairs.slots[ITEM_IDS.search_sorted(pl.Series(items))]
        for (line_a, slot_a), (line_b, slot_b) in permutations(enumerate(slots), 2):
            distance = abs(line_a - line_b)
            expected[slot_a, slot_b, TOGETHER] += len(items) ** -0.75
            expected[slot_a, slot_b, ADJACENT] += (distance <= top_items.MAX_ADJACENT_DISTANCE) / distance
    off_diagonal = ~np.eye(len(expected), dtype=np.bool_)
    np.testing.assert_allclose(model.pairs.pair_counts[off_diagonal], expected[off_diagonal], rtol=0, atol=1e-3)


def test_ease_weights_train_on_orders_after_the_release_up_to_the_line_limit(monkeypatch):
    monkeypatch.setattr(top_items, "MAX_ONLINE_LINES", 40)
    model, weights = build_top_item_model(), []
    for time in (WATERMARK, WATERMARK + DAY, WATERMARK + DAY):
        model.add_orders(build_baskets({str(index): ["g", "h"] for index in range(20)}, time), time)
        weights.append(model.pairs.ease_weights[tuple(model.pairs.slots[6:8])])
    assert weights[0] == 0
    assert 0.2 < weights[1] == weights[2] < 1


def test_spare_slot_goes_to_the_first_new_item_with_two_orders(monkeypatch):
    monkeypatch.setattr(top_items, "SPARE_SLOTS", 1)
    model, spare_slot_items = build_top_item_model(), []
    for items in ("ia", "ja", "ja", "ia"):
        model.add_orders(build_baskets({"new": list(items)}, WATERMARK + DAY), WATERMARK + DAY)
        spare_slot_items.append(model.pairs.items[-1])
    assert spare_slot_items == [-1, -1, ITEM_IDS.index_of("j"), ITEM_IDS.index_of("j")]
    assert model.pairs.pair_counts[-1, model.pairs.slots[0]].all()
    assert model.pairs.ease_weights[-1, model.pairs.slots[0]] > 0
