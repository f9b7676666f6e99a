import numpy as np
import pytest

from models.demand.baselines import forecast_baselines
from models.demand.forecast import select_baseline
from tests.support.synthetic_demand import build_monthly_arrays


def test_baselines_skip_a_gap_without_shifting_the_year():
    sales = build_monthly_arrays(np.arange(14).reshape(14, 1, 1), gap_indices=[12])
    assert {name: units.item() for name, units in forecast_baselines(sales).items()} == pytest.approx(
        {"last month": 13, "same month last year": 2, "three-month mean": 34 / 3, "six-month mean": 58 / 6}
    )


@pytest.mark.parametrize(("network_units", "expected_weight"), [([11, 9], 0), ([7, 13], 0.5), ([20, 0], 1)])
def test_baseline_weight_grows_with_the_margin_over_the_network(network_units, expected_weight):
    baselines = {"good": np.array([12.0, 8.0]), "bad": np.array([30.0, 30.0])}
    assert select_baseline(np.array(network_units, float), baselines, np.full(2, 10.0)) == ("good", expected_weight)
