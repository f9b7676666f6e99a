import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.bundles.data.baskets import Baskets, hash_order_ids
from models.bundles.data.inverted_index import SALES_HALF_LIVES
from models.bundles.data.order_index import OrderIndex
from streams.common.config import AggregationConfig
from streams.common.time import DAY
from tests.support.synthetic_shop import WATERMARK, build_order_lines

ITEM_IDS = pl.Series([f"{index:02}" for index in range(12)])
ORDER_BATCHES = st.dictionaries(st.sampled_from("abcdefgh"), st.lists(st.sampled_from(ITEM_IDS.to_list())), min_size=1)


def create_empty_index(max_line_count, **rules):
    baskets = Baskets.from_lines(build_order_lines({}), ITEM_IDS)
    return OrderIndex(baskets, len(ITEM_IDS), max_line_count, AggregationConfig(**rules))


def replace_orders(index, orders, time=WATERMARK):
    baskets = Baskets.from_lines(build_order_lines(orders, time), ITEM_IDS)
    return index.replace_orders(hash_order_ids(pl.Series(list(orders))), baskets)


def count_array_bytes(index):
    arrays = [*index.arrays, *(value for value in vars(index).values() if isinstance(value, np.ndarray))]
    return sum(array.nbytes for array in arrays)


@settings(max_examples=40)
@given(st.lists(st.tuples(ORDER_BATCHES, st.integers(0, 20)), min_size=1, max_size=10))
def test_postings_and_counts_match_the_active_orders(batches):
    index, active = create_empty_index(100), {}
    for orders, day in batches:
        for order_id, items in orders.items():  # an hour apart, so that they form no burst
            replace_orders(index, {order_id: items}, WATERMARK + day * DAY + (ord(order_id) - ord("a")) * DAY // 24)
        active |= {order_id: sorted(set(items)) for order_id, items in orders.items()}
    assert index.active_order_count == sum(map(bool, active.values()))
    for item, item_id in enumerate(ITEM_IDS):
        expected = [items for items in active.values() if item_id in items]
        baskets = index.get_newest_baskets(item, 100)
        actual = [sorted(ITEM_IDS.gather(items)) for items in np.split(baskets.items, baskets.starts[1:])[:-1]]
        assert sorted(actual) == sorted(expected)
        assert index.arrays.items["multi_item_order_count"][item] == sum(len(items) > 1 for items in expected)


def test_replacing_reports_only_the_orders_that_changed():
    index = create_empty_index(1_000)
    replace_orders(index, {"same": ["00", "01"], "edited": ["02", "03"]})
    changes = replace_orders(index, {"same": ["00", "01"], "edited": ["02", "04"]})
    assert (changes.removed.items.tolist(), changes.added.items.tolist()) == ([2, 3], [2, 4])
    assert replace_orders(index, {"same": ["01", "00"]}).added.items.tolist() == [1, 0]  # features use the sequence


def test_an_order_with_more_than_max_items_is_not_indexed():
    index = create_empty_index(1_000, max_items=2)
    replace_orders(index, {"small": ["00", "01"], "large": ["00", "02", "03"]})
    assert index.arrays.items["order_count"][:4].tolist() == [1, 1, 0, 0]


def test_the_window_follows_the_watermark_in_both_directions():
    index, recent = create_empty_index(1_000, window_months=1), {str(number): ["01"] for number in range(50)}
    replace_orders(index, {"old": ["00"]}, WATERMARK - 70 * DAY)
    replace_orders(index, recent)
    assert index.needs_rebuild
    index = index.build_rebuilt()
    replace_orders(index, {"seven years old": ["02"]}, WATERMARK - 7 * 365 * DAY)
    assert (index.best_sellers.tolist(), index.needs_rebuild) == ([1], False)
    replace_orders(index, {order_id: [] for order_id in recent} | {"seven years old": []})
    assert index.needs_rebuild
    assert index.build_rebuilt().best_sellers.tolist() == [0]


def test_cancelling_a_counted_order_of_a_burst_indexes_an_excess_order():
    index = create_empty_index(1_000)
    for number in range(30):
        replace_orders(index, {str(number): ["00", "01"]}, WATERMARK + number)
    changes = replace_orders(index, {"0": []})
    assert (changes.unindexed.times.tolist(), changes.indexed.times.tolist()) == ([WATERMARK], [WATERMARK + 1])
    assert index.arrays.items[["order_count", "excess_order_count"]][0].tolist() == (1, 28)


def test_a_cancellation_reverts_prices_and_days():
    index = create_empty_index(1_000)
    for order_id, day, price in (("first", 0, 9), ("second", 1, 2), ("third", 2, 4), ("last", 3, 700)):
        replace_orders(index, {order_id: [{"item_id": "00", "price": price}]}, WATERMARK + day * DAY)
    index = index.build_rebuilt()
    replace_orders(index, {"first": [], "last": []})
    statistics = index.arrays.items[["first_day", "last_day", "price", "average_price"]][0].tolist()
    assert statistics == (WATERMARK / DAY + 1, WATERMARK / DAY + 2, 40_000, 30_000)


def test_sales_decay_with_the_watermark_and_exclude_cancelled_orders():
    index = create_empty_index(1_000)
    replace_orders(index, {"old": ["00"], "cancelled": ["00"]}, WATERMARK - 6 * DAY)
    replace_orders(index, {"cancelled": [], **{str(number): ["01"] for number in range(20)}})
    expected = 0.5 ** (6 / np.array(SALES_HALF_LIVES))
    assert index.arrays.sales[0] * index.decay_factors == pytest.approx(expected, rel=1e-3)
    assert index.best_sellers.tolist() == [1, 0]


def test_one_future_dated_order_does_not_advance_the_watermark():
    index = create_empty_index(1_000)
    for number in range(50):
        replace_orders(index, {str(number): ["00"]}, WATERMARK - number * DAY // 24)
    replace_orders(index, {"misdated": ["01"]}, WATERMARK + 9_000 * DAY)
    assert index.watermark == WATERMARK
    assert index.best_sellers.tolist() == [0, 1]


def test_memory_is_bounded_and_the_newest_orders_are_retained():
    index, rng, byte_counts = create_empty_index(1_000), np.random.default_rng(0), []
    for day in range(60):
        orders = {f"{day}-{number}": rng.choice(ITEM_IDS, 3, replace=False).tolist() for number in range(50)}
        replace_orders(index, orders, WATERMARK + 20 * day * DAY)
        byte_counts.append(count_array_bytes(index))
    assert max(byte_counts[30:]) <= max(byte_counts[:30])
    assert not index.is_complete
    assert np.isfinite(index.arrays.sales * index.decay_factors).all()
    retained_keys = np.concatenate([index.get_newest_baskets(item, 1_000).keys for item in range(len(ITEM_IDS))])
    assert np.isin(hash_order_ids(pl.Series(list(orders))), retained_keys).all()
