import numpy as np
import polars as pl
import pytest

from models.trends.config import TrendConfig
from models.trends.totals import compute_tag_totals, count_surge_totals
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_trends import FIRST_MONTH, build_constant_rates, simulate_shop


@pytest.mark.parametrize(("percent", "category_count"), [(50, 1), (20, 1), (50, 2)])
def test_top_list_holds_the_tags_strictly_above_the_quantile(percent, category_count):
    snapshot, counts = simulate_shop(build_constant_rates(3), get_category=lambda tag: f"k{tag % 2}")
    expected = set()
    for month, community, category in np.ndindex(3, 2, category_count):
        tags = np.arange(category, 20, category_count)
        units = counts[month, community, tags]
        threshold = np.percentile(units[units > 0], 100 - percent)
        expected |= {(FIRST_MONTH + month, f"c{community}", f"t{tag}") for tag in tags[units > threshold]}
    totals = compute_tag_totals(snapshot, TrendConfig(percent, per_category=category_count > 1))
    assert set(totals.filter("listed").select("month", "community", "tag").rows()) == expected


def test_units_are_net_of_returns_and_orders_count_only_purchases():
    shirt, sheet = {"item_id": "A", "title": "linen shirt"}, {"item_id": "B", "title": "linen sheet", "quantity": 2.5}
    returns = [shirt | {"quantity": -1}, {"item_id": "C", "title": "hat", "quantity": -1}]
    snapshot = build_snapshot(
        [make_order("1", shirt, sheet), make_order("2", shirt), make_order("3", *returns), make_order("4", "untagged")]
    )
    totals = compute_tag_totals(snapshot, TrendConfig())
    assert totals.select("tag", "units", "orders").rows() == [("linen", 3.5, 2), ("sheet", 2.5, 1), ("shirt", 1, 2)]


def test_non_merchandise_and_bursts_count_only_in_the_stored_totals():
    shirt, shipping = {"item_id": "A", "title": "shirt"}, {"item_id": "S", "title": "Shipping"}
    orders = [make_order("1", shirt, shipping), make_order("2", shipping, {"item_id": "G", "title": "Voucher"})]
    orders += [make_order(f"test-{n}", {"item_id": "T", "title": "sample"}) for n in range(30)]
    snapshot = build_snapshot(orders, items=[{"item_id": "G", "never_offer": False}])
    expected = {"sample": 1, "shirt": 1, "voucher": 1}
    tags, communities = count_surge_totals(snapshot, snapshot.month, snapshot.month)
    assert dict(compute_tag_totals(snapshot, TrendConfig())["tag", "orders"].rows()) == expected
    assert (dict(tags["tag", "orders"].rows()), communities["orders"].item()) == (expected, 3)
    assert dict(snapshot.read_totals("community_tag")["tag", "orders"].rows()) == expected | {
        "sample": 30,
        "shipping": 2,
    }


def test_surge_totals_equal_the_stored_totals_without_fees_or_bursts():
    snapshot, _ = simulate_shop(build_constant_rates(3) / 3)
    recounted = count_surge_totals(snapshot, FIRST_MONTH + 1, FIRST_MONTH + 2)
    for name, totals in zip(("community_tag", "community"), recounted, strict=True):
        assert sorted(totals.rows()) == snapshot.read_totals(name).filter(pl.col("month") > FIRST_MONTH).rows()
