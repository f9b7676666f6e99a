import json

import numpy as np
import polars as pl
import pytest

from models.common.job import JobContext
from models.demand import pipeline
from models.demand.config import DemandConfig
from models.demand.job import DemandJob
from streams.common.errors import ConfigError
from tests.support.shops import build_snapshot, make_order
from tests.support.synthetic_demand import FIRST_MONTH, build_order_lines


def train_on_units(units, networks=1):
    return DemandJob().train(
        build_snapshot(build_order_lines(units)),
        DemandConfig(networks),
        JobContext(target_month=FIRST_MONTH + len(units)),
    )


def draw_units(*shape):
    return np.random.default_rng(0).poisson(50, shape).astype(float)


def test_model_has_one_row_per_cell_and_a_backtest():
    model = train_on_units(draw_units(6, 3, 2), networks=2)
    table = model.tables["demand"]
    assert table.schema == dict.fromkeys(["month", "region", "category"], pl.String) | dict.fromkeys(
        ["units", "low", "high"], pl.Float64
    )
    assert table["month"].to_list() == ["2023-07"] * 6
    assert table["units"].to_numpy() == pytest.approx(50, abs=15)
    assert (table["low"] < table["units"]).all() and (table["units"] < table["high"]).all()
    assert model.backtest[0]["method"] == "cobuy" and model.backtest[-1]["method"] == "six-month mean"
    json.dumps([model.backtest, model.metadata], allow_nan=False)


def test_forecast_ignores_months_from_the_target_onward():
    units = draw_units(6, 2, 2)
    model = DemandJob().train(
        build_snapshot(build_order_lines(units)), DemandConfig(1), JobContext(target_month=FIRST_MONTH + 4)
    )
    assert model.tables["demand"].equals(train_on_units(units[:4]).tables["demand"])


def test_single_cell_gets_a_forecast_with_an_interval():
    units, low, high = train_on_units(draw_units(6, 1, 1)).tables["demand"].row(0)[3:]
    assert 25 < low < units < high < 75


def test_gap_is_reported_and_does_not_lower_the_forecast():
    units = draw_units(7, 2, 2)
    units[5] = 0
    model = train_on_units(units)
    assert model.tables["demand"]["units"].mean() == pytest.approx(50, abs=7)
    assert "no orders in 2023-06" in model.notes[-1]


def test_short_history_gets_the_mean_of_complete_months_net_of_refunds():
    line = {"item_id": "a", "quantity": 10}
    orders = [
        make_order(f"{month}/{index}", line, time=f"2026-0{month}-01T10:00:00Z")
        for month in (1, 2)
        for index in range(10)
    ]
    orders += [make_order(f"3/{index}", "a", time="2026-03-01T10:00:00Z") for index in range(10)]
    orders.append({"refund_id": "r", "order_id": "2/0", "time": "2026-03-01T09:00:00Z", "lines": [line]})
    model = DemandJob().train(build_snapshot(orders), DemandConfig(), JobContext())
    assert model.tables["demand"].row(0)[:4] == ("2026-03", "unknown", "unknown", 95)
    assert "needs 4 whole months" in model.notes[0]


def test_forecast_is_zero_when_returns_exceed_purchases():
    purchases = build_order_lines(np.ones((5, 2, 1)))
    returns = purchases.with_columns(order_id=pl.col("order_id") + "r", quantity=pl.lit(-3.0))
    model = DemandJob().train(
        build_snapshot(pl.concat([purchases, returns])), DemandConfig(1), JobContext(target_month=FIRST_MONTH + 5)
    )
    assert not model.tables["demand"].select("units", "low", "high").to_numpy().any()


def test_overflow_categories_get_a_moving_mean(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_ARRAY_ELEMENTS", 2 * 2 * 2)
    units = draw_units(2, 2, 3)
    units[0, :, 1] = 0
    model = train_on_units(units)
    assert model.tables["demand"]["units"].to_list() == units.mean(0).ravel().tolist()
    assert "the other 1 get their mean" in model.notes[-1]


def test_out_of_range_setting_is_named_in_the_error():
    with pytest.raises(ConfigError, match=r"demand\.networks is 0"):
        DemandConfig(networks=0)
