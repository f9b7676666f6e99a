import numpy as np
import polars as pl
import pytest

from models.trends.surges import find_surges

FALSE_DISCOVERY_RATE, TAG_COUNT, DAY_COUNT = 0.05, 200, 30
POPULARITY = 0.3 / np.arange(1, TAG_COUNT + 1) ** 0.8


def draw_baskets(rng, order_count, popularity=POPULARITY):
    """Return whether each order contains each tag, [order, tag]."""
    return rng.random((order_count, TAG_COUNT)) < popularity


def find_last_month_surges(*months):
    """Each of `months` is an array of units, [order, tag]."""
    tags = [
        pl.DataFrame({"tag": np.arange(TAG_COUNT), "units": units.sum(0), "orders": (units > 0).sum(0)})
        .cast({"tag": pl.String})
        .with_columns(month=month, community=pl.lit("women"))
        for month, units in enumerate(months)
    ]
    sizes = pl.DataFrame({"month": range(len(months)), "community": "women", "orders": list(map(len, months))})
    return find_surges(pl.concat(tags), sizes, len(months) - 1, FALSE_DISCOVERY_RATE)


def test_repeated_tests_on_shuffled_orders_respect_the_false_discovery_rate():
    rng = np.random.default_rng(0)
    orders, false_alarm_count = draw_baskets(rng, 3_000), 0
    orders[:, 1:40:2] = orders[:, :40:2]  # words of one title are correlated
    for _ in range(60):
        reference, current = np.split(rng.permutation(orders), 2)
        false_alarm_count += any(
            len(find_last_month_surges(reference, current[: len(current) * day // DAY_COUNT]))
            for day in range(1, DAY_COUNT + 1, 3)
        )
    assert false_alarm_count <= FALSE_DISCOVERY_RATE * 60


def test_simulated_surge_is_found_in_the_second_month():
    rng = np.random.default_rng(1)
    reference = draw_baskets(rng, 2_000)
    current = draw_baskets(rng, 600, POPULARITY * np.where(np.arange(TAG_COUNT) == 20, 4, 1))
    (surge,) = find_last_month_surges(reference, current).to_dicts()
    assert surge["tag"] == "20" and surge["q"] < FALSE_DISCOVERY_RATE
    assert (surge["share"], surge["usual_share"]) == pytest.approx((current[:, 20].mean(), reference[:, 20].mean()))


def test_tag_without_earlier_sales_can_surge():
    rng = np.random.default_rng(2)
    reference, current = draw_baskets(rng, 2_000), draw_baskets(rng, 300)
    reference[:, 150], current[:15, 150] = False, True
    assert find_last_month_surges(reference, current)["tag"].to_list() == ["150"]


def test_one_bulk_order_is_not_a_surge():
    rng = np.random.default_rng(3)
    current = draw_baskets(rng, 300).astype(int)
    current[0] = 5_000
    assert find_last_month_surges(draw_baskets(rng, 2_000).astype(int), current).is_empty()


@pytest.mark.parametrize(("count_factor", "size_factor"), [(10, 1), (1, 2), (5, 2)])
def test_shop_wide_promotion_is_not_a_surge(count_factor, size_factor):
    rng = np.random.default_rng(4)
    assert find_last_month_surges(
        draw_baskets(rng, 3_000), draw_baskets(rng, 3_000 * count_factor, POPULARITY * size_factor)
    ).is_empty()


def test_empty_months_are_skipped():
    rng = np.random.default_rng(5)
    current = draw_baskets(rng, 300)
    current[:100, 50] = True
    assert find_last_month_surges(draw_baskets(rng, 2_000), *[draw_baskets(rng, 0)] * 4, current)["tag"].to_list() == [
        "50"
    ]


def test_first_month_has_no_surges():
    assert find_last_month_surges(draw_baskets(np.random.default_rng(6), 500)).is_empty()
