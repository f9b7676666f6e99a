import numpy as np
import pytest

from models.common.job import JobContext
from models.trends.config import TrendConfig
from models.trends.job import TrendJob
from streams.common.errors import InsufficientDataError
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_trends import FIRST_MONTH, build_constant_rates, simulate_shop


def train_model(snapshot, month=None, **config):
    return TrendJob().train(snapshot, TrendConfig(**config), JobContext(target_month=month and FIRST_MONTH + month))


def get_scores(model):
    return {(row["community"], row["tag"]): row["score"] for row in model.tables["trends"].to_dicts()}


def test_rising_tag_ranks_first_in_the_community_and_a_best_seller_scores_zero():
    rates = build_constant_rates(16)
    rates[-3:, 1, 2] = 10, 20, 30
    model = train_model(simulate_shop(rates)[0], 16)
    scores = get_scores(model)
    assert next(iter(scores)) == ("c1", "t2") and len(scores) == 40
    assert scores["c1", "t2"] > 0.6 and scores["c0", "t2"] < 0.25 and scores["c1", "t19"] == 0
    assert model.metadata == {"month": "2021-05", "compared_with": "2020-05"} and model.notes == []


def test_trend_that_spreads_between_communities_is_predicted_and_calibrated():
    is_popular = np.random.default_rng(0).random((17, 150)) < 0.4
    rates = np.where(np.stack([is_popular[1:], is_popular[:-1]], 1), 6, 1)  # c1 follows c0 by a month
    metrics = {row.pop("method"): row for row in train_model(simulate_shop(rates)[0], 16).backtest}
    assert metrics["cobuy"]["average_precision"] > metrics["six-month mean"]["average_precision"] + 0.15
    assert metrics["cobuy"]["calibration_error"] < 0.1


def test_incomplete_month_does_not_affect_the_forecast():
    rates = build_constant_rates(6)
    rates[-1, :, 0] = 100
    snapshot, _ = simulate_shop(rates)
    june = int(np.datetime64("2020-06-01", "us").astype(int))
    model = train_model(snapshot)
    assert model.metadata["month"] == "2020-06"
    assert get_scores(model) == pytest.approx(get_scores(train_model(snapshot.truncate_at(june), 5)), abs=1e-5)


def test_short_history_uses_the_oldest_month_as_reference_with_a_note():
    snapshot, counts = simulate_shop(build_constant_rates(3))
    model = train_model(snapshot, 3)
    assert model.metadata["compared_with"] == "2020-01" and "off the top list in 2020-01" in model.notes[0]
    row = model.tables["trends"].filter(community="c0", tag="t19").row(0, named=True)
    assert (row["last_year_units"], row["recent_units"]) == (counts[0, 0, 19], counts[2, 0, 19])


def test_gap_is_reported_and_does_not_shift_the_reference_month():
    rates = build_constant_rates(15)
    rates[13] = 0
    snapshot, counts = simulate_shop(rates)
    model = train_model(snapshot, 15)
    assert "gaps" in model.notes[0] and "2021-02" in model.notes[0]
    assert model.tables["trends"].filter(community="c0", tag="t19")["last_year_units"].item() == counts[3, 0, 19]


def test_per_category_lists_let_a_tag_of_a_small_category_trend():
    rates = np.concatenate([build_constant_rates(5, tag_count=8) / 2, build_constant_rates(5, tag_count=12) + 30], -1)
    rates[2:, :, 0] = 15
    snapshot, _ = simulate_shop(rates, get_category=lambda tag: "hats" if tag < 8 else "shirts")
    per_category_score, pooled_score = (
        get_scores(train_model(snapshot, 5, per_category=setting))["c0", "t0"] for setting in (True, False)
    )
    assert per_category_score > 0.5 > pooled_score


@pytest.mark.parametrize(
    "create_snapshot",
    [lambda: simulate_shop(build_constant_rates(3))[0], lambda: build_snapshot(make_untagged_orders())],
)
def test_insufficient_history_raises(create_snapshot):
    with pytest.raises(InsufficientDataError, match="trends need 3 whole months of orders with tags"):
        train_model(create_snapshot())


def make_untagged_orders():
    return [make_order(str(month), "A", time=f"2020-0{month}-01T10:00:00Z") for month in range(1, 9)]


def test_shop_with_one_tag_gets_a_finite_forecast():
    assert all(0 <= score < 0.5 for score in get_scores(train_model(simulate_shop(np.full((6, 1, 1), 20))[0])).values())


def test_backtest_lists_cobuy_and_the_baselines():
    snapshot, context = (
        simulate_shop(build_constant_rates(4, tag_count=60))[0],
        JobContext(target_month=FIRST_MONTH + 4),
    )
    metrics = TrendJob().evaluate(snapshot, TrendConfig(), context, evaluator=None, include_ablations=False)
    assert metrics["method"].to_list() == ["cobuy", "plain GRU", "month on month", "six-month mean"]
    assert metrics["auc"][0] > metrics["auc"][2]
