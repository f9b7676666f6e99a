import numpy as np
import pytest

from models.common.job import JobContext
from models.demand.config import DemandConfig
from models.demand.job import DemandJob
from streams.common.errors import InsufficientDataError
from tests.support.shops import build_snapshot
from tests.support.synthetic_demand import FIRST_MONTH, build_order_lines, compute_wape


def run_evaluation(units):
    snapshot, context = build_snapshot(build_order_lines(units)), JobContext(target_month=FIRST_MONTH + len(units))
    return DemandJob().evaluate(snapshot, DemandConfig(1), context, evaluator=None, include_ablations=True)


def test_last_three_months_are_scored_for_each_network_and_baseline():
    units = np.random.default_rng(0).poisson(50, (5, 3, 2))
    rows = {row["method"]: row for row in run_evaluation(units).to_dicts()}
    assert list(rows)[:4] == ["cobuy", "no spatial weights", "no attention", "no neighbours"]
    assert rows["last month"]["wape"] == pytest.approx(compute_wape(units[1:4], units[2:]))
    assert rows["cobuy"]["coverage"] > 0.5 and rows["last month"]["coverage"] is None


def test_one_month_cannot_be_backtested():
    with pytest.raises(InsufficientDataError, match="two whole months"):
        run_evaluation(np.ones((1, 1, 1)))
