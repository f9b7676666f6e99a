import numpy as np
import pytest

from models.common.job import JobContext
from models.common.spatial_layers import SpatialArchitecture
from models.demand.baselines import forecast_baselines
from models.demand.config import DemandConfig
from models.demand.forecast import forecast_demand
from tests.support.synthetic_demand import build_monthly_arrays, compute_wape


def forecast_from_units(units, coordinates=None, **architecture):
    coordinates = np.full((units.shape[1], 2), np.nan) if coordinates is None else coordinates
    return forecast_demand(
        build_monthly_arrays(units),
        coordinates,
        DemandConfig(networks=1),
        JobContext(),
        SpatialArchitecture(**architecture),
    )


def test_seasonal_forecast_beats_every_baseline_and_is_unbiased_and_calibrated():
    rng = np.random.default_rng(0)
    season = np.exp(0.6 * np.sin(np.arange(26)[:, None, None] * np.pi / 6 + rng.uniform(0, 6, 12)))
    rate = season * np.outer(rng.lognormal(3, 0.6, 12), rng.lognormal(0, 0.5, 12))
    history = rng.poisson(rate[:-1])
    forecast = forecast_from_units(history)
    assert forecast.method == "network" and not forecast.notes
    best = min(compute_wape(units, rate[-1]) for units in forecast_baselines(build_monthly_arrays(history)).values())
    assert compute_wape(forecast.units, rate[-1]) < 0.7 * best
    assert forecast.units.sum() == pytest.approx(rate[-1].sum(), rel=0.05)
    futures = rng.poisson(rate[-1], (50, 12, 12))
    assert 0.72 < ((forecast.low <= futures) & (futures <= forecast.high)).mean() < 0.92


def test_messages_improve_sparse_regions_with_spatially_smooth_demand():
    rng = np.random.default_rng(0)
    longitude = rng.uniform(0, 360, 80)
    rate = 0.3 * np.exp(1.2 * np.sin(np.radians(longitude)[:, None] + rng.uniform(0, 6, 30)))
    history, coordinates = rng.poisson(rate, (10, 80, 30)), np.column_stack([np.zeros(80), longitude - 180])
    spatial, without_messages = (
        forecast_from_units(history, coordinates, messages=messages) for messages in (True, False)
    )
    assert compute_wape(spatial.units, rate) < 0.9 * compute_wape(without_messages.units, rate)


def test_better_baseline_replaces_the_network_with_a_note():
    month = np.random.default_rng(0).integers(1, 50, (3, 3))
    forecast = forecast_from_units(np.array([month] * 7))
    assert forecast.units == pytest.approx(month)
    assert '"last month" beat the network' in forecast.notes[0]
    assert [row["method"] for row in forecast.backtest[:3]] == ["cobuy", "network alone", "last month"]
