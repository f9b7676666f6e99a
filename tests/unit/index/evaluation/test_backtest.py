import pytest

from index.evaluation.backtest import evaluate_release
from models.bundles.data.splits import find_backtest_start
from streams.common.errors import InsufficientDataError
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_shop import CONFIG


def evaluate_daily_baskets(baskets):
    orders = [make_order(str(n), *items, time=f"2026-03-{n + 1:02}T10:00:00Z") for n, items in enumerate(baskets)]
    snapshot = build_snapshot(orders)
    return evaluate_release(snapshot, None, CONFIG, find_backtest_start(snapshot), 100, "cpu")


def test_no_method_receives_an_order_before_the_orders_cases():
    assert evaluate_daily_baskets([f"a{n}", f"b{n}"] for n in range(28))["hit_rate"].to_list() == [0, 0, 0]


def test_a_test_period_of_single_item_orders_is_an_error():
    with pytest.raises(InsufficientDataError, match="two items"):
        evaluate_daily_baskets(["a"] for _ in range(28))


def test_any_variant_of_the_hidden_product_is_a_hit():
    baskets = (["a", {"item_id": f"b{n}", "product_id": "b"}] for n in range(28))
    assert evaluate_daily_baskets(baskets)["hit_rate"].to_list() == [1, 1, 1]
