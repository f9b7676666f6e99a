import numpy as np
import pytest

from models.demand.features import DemandHistory
from tests.support.synthetic_demand import build_monthly_arrays


def test_every_estimate_of_a_constant_shop_equals_the_cell_share():
    month = np.outer([100, 300, 600], [1, 4])
    inputs = DemandHistory(build_monthly_arrays([month] * 14)).compute_inputs(14, np.arange(2))
    shares = inputs.estimates.prod(2)
    assert shares == pytest.approx(np.broadcast_to((month / month.sum())[..., None], shares.shape), rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_inputs_are_finite_and_independent_of_the_category_batch(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 20), rng.integers(1, 5), 4
    history = DemandHistory(build_monthly_arrays(rng.poisson(rng.lognormal(-1, 3, shape[1:]), shape)))
    all_inputs, single_inputs = (
        history.compute_inputs(len(history), np.array(categories)) for categories in ([0, 1, 2, 3], [2])
    )
    assert np.isfinite(all_inputs.features).all() and (all_inputs.estimates >= 0).all()
    assert single_inputs.features[:, 0] == pytest.approx(all_inputs.features[:, 2], abs=1e-3)


def test_bulk_category_is_rescaled():
    sales = build_monthly_arrays(np.full((6, 2, 3), 10))
    sales.units[..., 0] *= 10_000
    history = DemandHistory(sales)
    assert history.units[0].sum() == pytest.approx(10 * history.units[1].sum())
    assert history.units[0, 0, 0] * history.unit_scales[0] == pytest.approx(100_000)


def test_one_outlier_order_is_capped_but_many_ordinary_orders_are_not():
    outlier, many_orders = (build_monthly_arrays(np.full((8, 3, 3), 20)) for _ in range(2))
    outlier.units[-1, 0, 0] = many_orders.units[-1, 0, 0] = many_orders.orders[-1, 0, 0] = 80_000
    assert DemandHistory(outlier).forecast_total()[0] == pytest.approx(180, rel=0.05)
    assert DemandHistory(many_orders).totals[-1] == pytest.approx(80_160)


def test_similar_month_estimate_predicts_a_regional_annual_promotion():
    units = np.full((29, 2, 2), 100.0)
    units[5::12, 0, 0] = 500
    affinities = DemandHistory(build_monthly_arrays(units)).compute_inputs(29, np.arange(2)).estimates[:, 0, 2]
    *_, long_term, _, similar_months, _, _ = affinities[0] / affinities[1]
    assert long_term < 1.1 and 1.2 < similar_months < 5 / 3  # the promotion's own ratio
