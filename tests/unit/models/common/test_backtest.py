import numpy as np
import pytest

from models.common.backtest import compute_error_metrics, split_holdout
from tests.support.synthetic_demand import FIRST_MONTH, build_monthly_arrays


@pytest.mark.parametrize(
    ("min_history_months", "expected"),
    [(1, [(3, 3, 8), (4, 11, 16), (5, 27, 32)]), (4, [(5, 27, 32)]), (5, [])],
)
def test_holdout_skips_gaps_and_exposes_only_earlier_months(min_history_months, expected):
    arrays = build_monthly_arrays(np.reshape([1, 2, 0, 8, 16, 32], (6, 1, 1)), gap_indices=[2])
    histories, actual = split_holdout(arrays, min_history_months)
    assert [
        (history.months.target - FIRST_MONTH, history.units.sum(), units.sum())
        for history, units in zip(histories, actual, strict=True)
    ] == expected


def test_metrics_match_a_worked_example():
    metrics = compute_error_metrics(np.array([2.0, 2.0]), np.array([1.0, 5.0]), (np.array([1, 1]), np.array([3, 3])))
    assert metrics == pytest.approx(
        {"wape": 4 / 6, "mae": 2, "rmse": 5**0.5, "r2": -0.25, "bias": -1 / 3, "coverage": 0.5}
    )


def test_undefined_metrics_are_none_and_not_nan():
    metrics = compute_error_metrics(np.ones(2), np.zeros(2))
    assert [name for name, value in metrics.items() if value is None] == ["wape", "r2", "bias", "coverage"]
