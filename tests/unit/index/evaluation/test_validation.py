import numpy as np
import pytest

from index.evaluation import validation
from index.evaluation.metrics import BacktestResult
from models.bundles.config import BundleConfig
from models.bundles.data.cases import HoldoutCase

CART, TARGET, OTHER = range(3)


@pytest.mark.parametrize(
    ("case_count", "miss_count", "cases_per_order", "is_refused"),
    [
        pytest.param(10_000, 400, 1, False, id="significant but within the tolerance"),
        pytest.param(10_000, 800, 1, True, id="significant and beyond the tolerance"),
        pytest.param(20, 5, 1, False, id="too few cases to be significant"),
        pytest.param(200, 50, 1, True, id="independent misses"),
        pytest.param(200, 50, 10, False, id="the same misses in five orders"),
    ],
)
def test_a_candidate_is_refused_only_for_a_large_and_significant_loss(
    monkeypatch, case_count, miss_count, cases_per_order, is_refused
):
    result = BacktestResult(
        methods=["cobuy", "live release"],
        cases=[HoldoutCase(n // cases_per_order, np.array([CART]), np.array([TARGET])) for n in range(case_count)],
        lists=[{"cobuy": [OTHER if n < miss_count else TARGET], "live release": [TARGET]} for n in range(case_count)],
        threshold_lists=[None] * case_count,
        categories=np.zeros(3, np.int32),
        order_counts=np.ones(3, np.int64),
    )
    monkeypatch.setattr(validation, "find_validation_start", lambda *arguments: 0)
    monkeypatch.setattr(validation, "run_backtest", lambda *arguments: result)
    refusal_reason, rows = validation.validate_release(None, None, None, BundleConfig(), "cpu")
    assert [row["hit_rate"] for row in rows] == pytest.approx([1 - miss_count / case_count, 1])
    assert (refusal_reason is not None) == is_refused
