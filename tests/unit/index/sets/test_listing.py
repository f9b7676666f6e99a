from datetime import UTC, datetime, timedelta
from itertools import combinations

import numpy as np
import pytest

from cobuy.operations.sets import select_sets
from index.sets.listing import MAX_SETS_PER_PRODUCT, find_product_sets
from index.sets.null_model import NullModel
from streams.schema.items import ItemUpdate
from tests.support.shops import build_snapshot, encode_events, load_local_snapshot, make_order, open_ingest_client

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)


def generate_baskets(order_count=2_000, item_count=150, seed=0):
    """Return independent purchases with skewed popularity and basket sizes, so that most naive lifts exceed 1."""
    rng, popularity = np.random.default_rng(seed), 1 / np.arange(2, item_count + 2)
    sizes = np.minimum(rng.zipf(1.8, order_count), item_count // 3)
    items = [rng.choice(item_count, size, replace=False, p=popularity / popularity.sum()) for size in sizes]
    return [[f"item{item}" for item in basket] for basket in items]


def add_planted_set(baskets, item_ids, order_count, seed=1):
    for order in np.random.default_rng(seed).choice(len(baskets), order_count, replace=False):
        baskets[order] += item_ids
    return baskets


def shuffle_baskets(baskets, seed):
    """Swap random lines, which preserves the basket sizes and the items' order counts."""
    baskets = [list(basket) for basket in baskets]
    lines = [(basket, position) for basket in baskets for position in range(len(basket))]
    for first, second in np.random.default_rng(seed).integers(len(lines), size=(8 * len(lines), 2)).tolist():
        (basket_a, position_a), (basket_b, position_b) = lines[first], lines[second]
        if basket_a[position_a] not in basket_b and basket_b[position_b] not in basket_a:
            basket_a[position_a], basket_b[position_b] = basket_b[position_b], basket_a[position_a]
    return baskets


def build_orders(baskets, interval=timedelta(hours=2)):
    return [
        make_order(str(index), *basket, time=(START_TIME + index * interval).isoformat())
        for index, basket in enumerate(baskets)
    ]


def find_sets(baskets, items=None):
    return find_product_sets(build_snapshot(build_orders(baskets), items=items))


def get_order_counts(sets):
    return {tuple(item_ids): order_count for item_ids, order_count in sets["item_ids", "orders"].rows()}


def test_planted_sets_are_the_only_ones_and_have_exact_counts():
    baskets = add_planted_set(
        add_planted_set(generate_baskets(), ["cup", "saucer"], 80), ["gin", "lime", "tonic"], 40, seed=2
    )
    sets = find_sets([*baskets, *[["gin", "tonic"]] * 7, *[["cup"]] * 9])
    assert get_order_counts(sets) == {
        ("cup", "saucer"): 80,
        ("gin", "tonic"): 47,
        ("gin", "lime"): 40,
        ("lime", "tonic"): 40,
        ("gin", "lime", "tonic"): 40,
    }
    assert sets["item_ids"][0].to_list() == ["cup", "saucer"]
    assert (sets["lift_lower_bound"] < sets["lift"]).all()
    assert select_sets(sets, 3, False, None)["item_ids"].to_list() == [["gin", "lime", "tonic"]]


@pytest.mark.parametrize(("item_count", "seed"), [(6, 0), (30, 1), (150, 2)])
def test_shuffled_baskets_have_no_sets(item_count, seed):
    baskets = add_planted_set(generate_baskets(item_count=item_count, seed=seed), ["gin", "lime", "tonic"], 200)
    assert find_sets(shuffle_baskets(baskets, seed)).is_empty()


def test_expected_pair_counts_match_shuffles():
    baskets = [[int(item_id[4:]) for item_id in basket] for basket in generate_baskets(1_000, 30)]
    model = NullModel(np.bincount(np.concatenate(baskets)), np.array([len(basket) for basket in baskets]))
    pairs = list(combinations(range(5), 2))
    shuffled = [set(basket) for seed in range(12) for basket in shuffle_baskets(baskets, seed)]
    mean_counts = [sum(basket.issuperset(pair) for basket in shuffled) / 12 for pair in pairs]
    assert model.predict_pair_counts(np.array(pairs)) == pytest.approx(mean_counts, rel=0.12)


def test_an_order_with_two_variants_counts_once_and_the_best_variant_in_stock_is_listed():
    baskets = add_planted_set(generate_baskets(), ["shirt-s", "shirt-m", "tie"], 30)
    baskets += [["shirt-m"]] * 5 + [["shirt-s"]] * 9 + [["shirt-l", "tie"]] * 3
    items = [ItemUpdate(f"shirt-{size}", product_id="shirt", available=size != "s") for size in "sml"]
    sets = find_sets(baskets, items)
    assert get_order_counts(sets) == {("shirt-m", "tie"): 33}
    assert sets["product_ids"].to_list() == [["shirt", None]]


def test_variants_that_are_too_rare_alone_form_a_set_together():
    baskets = generate_baskets() + [[f"shoe{size}", "laces"] for size in range(20) for _ in range(2)]
    assert find_sets(baskets).is_empty()
    items = [ItemUpdate(f"shoe{size}", product_id="shoe") for size in range(20)]
    assert get_order_counts(find_sets(baskets, items)) == {("laces", "shoe0"): 40}


@pytest.mark.parametrize("fields", [{"available": False}, {"never_offer": True}, {"blocked": ["saucer"]}])
def test_items_that_may_not_be_offered_are_in_no_set(fields):
    baskets = add_planted_set(generate_baskets(600), ["cup", "saucer"], 40)
    assert len(find_sets(baskets)) == 1
    assert find_sets(baskets, [ItemUpdate("cup", **fields)]).is_empty()


def test_a_fee_is_in_no_set():
    fee = {"item_id": "fee", "title": "Shipping", "price": 5}
    baskets = add_planted_set(generate_baskets(600), ["cup", "saucer", fee], 40)
    assert get_order_counts(find_sets(baskets)) == {("cup", "saucer"): 40}


@pytest.mark.parametrize(
    ("condition", "set_count"), [({}, 0), ({"cart": {"items": ["saucer"]}}, 0), ({"cart": {"items": ["item0"]}}, 1)]
)
def test_block_rules_remove_sets(tmp_path, condition, set_count):
    with open_ingest_client(tmp_path) as (client, _):
        orders = build_orders(add_planted_set(generate_baskets(600), ["cup", "saucer"], 40))
        client.write_orders(encode_events(orders), "test")
        client.write_rule("no-cups", {"action": "block", "match": {"items": ["cup"]}, **condition})
    assert len(find_product_sets(load_local_snapshot(tmp_path))) == set_count


@pytest.mark.parametrize(("interval", "set_count"), [(timedelta(seconds=5), 0), (timedelta(hours=5), 1)])
def test_a_burst_of_identical_orders_is_not_a_set(interval, set_count):
    test_orders = [
        order | {"order_id": f"test{order['order_id']}"} for order in build_orders([["x", "y"]] * 100, interval)
    ]
    assert len(find_product_sets(build_snapshot(build_orders(generate_baskets(600)) + test_orders))) == set_count


def test_a_product_line_does_not_fill_the_list():
    sets = select_sets(find_sets(add_planted_set(generate_baskets(), list("abcdefgh"), 40)), 2, False, None)
    assert sets["item_ids"].explode().unique_counts().max() == MAX_SETS_PER_PRODUCT


def test_price_discount_and_category_filter():
    baskets = add_planted_set(add_planted_set(generate_baskets(), ["cup", "saucer"], 80), ["gin", "tonic"], 40, seed=2)
    items = [
        ItemUpdate("cup", price=12, cost=5, category="china"),
        ItemUpdate("saucer", price=8, cost=3, category="china"),
        ItemUpdate("gin", price=20, cost=9, category="spirits"),
        ItemUpdate("tonic", price=1.5),
    ]
    sets = find_sets(baskets, items)
    assert select_sets(sets, None, False, 0.5)["price", "max_discount"].rows() == [(20, 0.2), (21.5, None)]
    discounts = [select_sets(sets, None, False, margin)["max_discount"][0] for margin in (0, 0.3, 0.7, None)]
    assert discounts == [0.6, 0.428, 0, None]
    assert select_sets(sets, None, True, None)["item_ids"].to_list() == [["gin", "tonic"]]


@pytest.mark.parametrize("baskets", [[], [["a"]] * 9, [["a"], ["b"]] * 9, [["a", "b"]] * 9])
def test_a_tiny_shop_has_no_sets(baskets):
    assert select_sets(find_sets(baskets), 2, True, 0.3).is_empty()
