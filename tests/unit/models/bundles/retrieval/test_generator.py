"""A generator that has received any sequence of changes equals one constructed from the active orders."""

from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

from models.bundles.data import order_index
from models.bundles.data.baskets import Baskets
from models.bundles.data.content import extract_content_features
from models.bundles.data.order_index import OrderIndex
from models.bundles.ranking.features import compute_features
from models.bundles.retrieval import top_items
from models.bundles.retrieval.generator import CandidateGenerator
from models.registry.artifact import Model
from streams.common.config import AggregationConfig
from streams.common.time import DAY, SECOND
from tests.support.synthetic_shop import WATERMARK

ITEM_COUNT, TOP_ITEM_COUNT = 24, 10
ITEM_IDS = [f"item {chr(97 + item)}" for item in range(ITEM_COUNT)]
RULES = AggregationConfig(time_zone="Europe/Berlin", window_months=2, max_items=4)
TOP_ITEMS = pl.DataFrame({"item_id": ITEM_IDS[:TOP_ITEM_COUNT]})
MODEL = Model(
    {"head_weights": np.random.default_rng(0).integers(0, 9_000, (TOP_ITEM_COUNT, TOP_ITEM_COUNT)).astype(np.int16)},
    {"head_items": TOP_ITEMS},
    metadata={"head_time": WATERMARK},
)


class Order(NamedTuple):
    time: int
    segment: int
    items: list[int]
    prices: list[int]


def build_baskets(orders, item_indices):
    """`orders` maps a key to an Order, and `item_indices` maps its items to those of a generator."""
    values = list(orders.values())
    return Baskets(
        np.array(list(orders), np.uint64) * np.uint64(0x9E3779B97F4A7C15),
        np.array([order.time for order in values], np.int64),
        np.array([order.segment for order in values], np.uint64),
        np.cumsum([0, *(len(order.items) for order in values)]),
        np.array([item_indices[item] for order in values for item in order.items], np.int32),
        np.array([price for order in values for price in order.prices], np.int64),
    )


def build_generator(orders, item_indices, model):
    index = OrderIndex(build_baskets(orders, item_indices), ITEM_COUNT, 10_000, RULES)
    return CandidateGenerator(model, pl.Series(ITEM_IDS).gather(np.argsort(item_indices)), [None], index, None)


def replace_orders(generator, changes):
    """An order of None is cancelled."""
    keys = np.array(list(changes), np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    orders = {key: order for key, order in changes.items() if order}
    generator.replace_orders(keys, build_baskets(orders, range(ITEM_COUNT)))


def generate_order(rng, time):
    """Orders are often identical, simultaneous, late, misdated or too large."""
    time += int(rng.choice([0, -600 * SECOND, -2 * DAY, -70 * DAY, 500 * DAY], p=[0.75, 0.1, 0.1, 0.04, 0.01]))
    is_repeated = rng.random() < 0.4
    items = rng.permutation(2 if is_repeated else ITEM_COUNT)[: 2 if is_repeated else rng.integers(1, 6)].tolist()
    segment = 0 if is_repeated else int(rng.integers(3))
    return Order(time, segment, items, rng.choice([0, 100, 250, 900], len(items)).tolist())


def assert_equal_lookups(live, rebuilt, item_indices, carts):
    assert live.order_index.watermark == rebuilt.order_index.watermark
    assert item_indices[live.order_index.best_sellers].tolist() == rebuilt.order_index.best_sellers.tolist()
    excess_counts = [each.order_index.arrays.items["excess_order_count"] for each in (live, rebuilt)]
    assert excess_counts[0].tolist() == excess_counts[1][item_indices].tolist()
    for cart in carts:
        results = []
        for generator, items in ((live, cart), (rebuilt, item_indices[cart])):
            retrieval = generator.retrieve(items.astype(np.int32))
            results.append(
                (*retrieval.candidates, compute_features(generator, retrieval, CONTENT, *retrieval.candidates))
            )
        (items, scores, features), (expected_items, expected_scores, expected_features) = results
        assert item_indices[items].tolist() == expected_items.tolist()
        np.testing.assert_allclose(scores, expected_scores, atol=1e-6)
        np.testing.assert_allclose(features, expected_features, atol=1e-3)


CONTENT = extract_content_features(pl.Series(ITEM_IDS), pl.Series([""] * ITEM_COUNT), np.zeros(ITEM_COUNT, np.int32))


@pytest.fixture(autouse=True)
def lower_limits(monkeypatch):
    monkeypatch.setattr(order_index, "BEST_SELLER_COUNT", 5)
    monkeypatch.setattr(order_index, "MAX_LINES", 200)
    for name, value in (("SPARE_SLOTS", 4), ("MAX_ONLINE_LINES", 60), ("INITIAL_LINES", 150), ("TOGETHER_DAYS", 20)):
        monkeypatch.setattr(top_items, name, value)


@pytest.mark.parametrize("model", [Model(), MODEL], ids=["no release", "release"])
@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_changes_gives_the_features_of_a_new_generator(seed, model):
    rng, time, active = np.random.default_rng(seed), WATERMARK - DAY, {}
    live = build_generator({}, np.arange(ITEM_COUNT), model)
    for _ in range(60):
        time += int(rng.choice([0, 900 * SECOND, DAY, 25 * DAY], p=[0.3, 0.5, 0.15, 0.05]))
        keys = rng.integers(1, 200, rng.integers(1, 12)).tolist()
        changes = {key: None if rng.random() < 0.25 else generate_order(rng, time) for key in keys}
        if rng.random() < 0.2:  # a burst, or nearly one
            changes |= {key: Order(time + key * 10 * SECOND, 0, [2, 3], [0, 0]) for key in keys}
        if rng.random() < 0.05:
            changes = dict.fromkeys(sorted(active, key=active.get)[-30:])
        replace_orders(live, changes)
        active = {key: order for key, order in (active | changes).items() if order}
        if live.is_stale or live.order_index.needs_rebuild:
            live = live.build_rebuilt(ITEM_IDS, [None])
        item_indices = rng.permutation(ITEM_COUNT)
        carts = [rng.permutation(ITEM_COUNT)[:size] for size in (1, 3)]
        assert_equal_lookups(live, build_generator(active, item_indices, model), item_indices, carts)


def test_orders_in_sequence_on_one_day_need_no_rebuild():
    rng, items = np.random.default_rng(0), np.arange(ITEM_COUNT)
    orders = {key: generate_order(rng, 0)._replace(time=WATERMARK + key * 600 * SECOND) for key in range(1, 50)}
    live = build_generator({1: orders[1]}, items, MODEL)
    for key, order in orders.items():
        replace_orders(live, {key: order})
    assert not live.is_stale
    assert not live.order_index.needs_rebuild
    assert_equal_lookups(live, build_generator(orders, items, MODEL), items, items[:, None])


def test_a_cancellation_needs_no_rebuild_without_top_items():
    rng, items = np.random.default_rng(0), np.arange(ITEM_COUNT)
    orders = {key: generate_order(rng, 0)._replace(time=WATERMARK + key * SECOND) for key in range(1, 1_500)}
    live = build_generator(orders, items, Model())
    replace_orders(live, dict.fromkeys(range(1, 1_500, 3)))
    assert not live.is_stale
    assert not live.order_index.needs_rebuild
    active = {key: order for key, order in orders.items() if key % 3 != 1}
    assert_equal_lookups(live, build_generator(active, items, Model()), items, items[:, None])


def test_an_item_of_the_release_that_returns_to_the_catalog_gets_the_slot():
    model = MODEL | Model({"inputs": np.zeros((TOP_ITEM_COUNT, 2))}, {"embedded_items": TOP_ITEMS})
    item_ids, index = ITEM_IDS[1:], OrderIndex(build_baskets({}, []), ITEM_COUNT - 1, 1_000, RULES)
    generator = CandidateGenerator(model, pl.Series(item_ids), [None], index, None)
    generator.register_items([*item_ids, "new"], [None])
    assert not generator.is_stale
    item_ids += ["new", ITEM_IDS[0]]
    generator.register_items(item_ids, [None])
    assert generator.is_stale
    rebuilt = generator.build_rebuilt(item_ids, [None])
    assert (rebuilt.top_items.pairs.items[0], rebuilt.model_arrays.vector_items[0]) == (ITEM_COUNT, ITEM_COUNT)
    assert not rebuilt.is_stale
