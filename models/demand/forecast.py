"""One demand forecast: backtest a network, blend it with the best baseline, predict, and calibrate the intervals."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from models.common.backtest import HOLDOUT_MONTH_COUNT, compute_error_metrics, split_holdout
from models.common.job import JobContext
from models.common.monthly import FloatArray, MonthlyArrays
from models.common.region_graph import build_region_graph
from models.common.spatial_layers import SpatialArchitecture
from models.demand.baselines import THREE_MONTH_MEAN, backtest_baselines, forecast_baselines
from models.demand.config import DemandConfig
from models.demand.features import DemandHistory
from models.demand.intervals import (
    IntervalCalibration,
    compute_count_interval,
    compute_leave_one_out_intervals,
    has_integer_units,
)
from models.demand.network import DemandNetwork
from models.demand.training import predict_demand, train_network

MIN_TRAINING_MONTHS = 3
BASELINE_ONLY_ERROR_RATIO = 0.95  # a baseline replaces the blend if its error is at most this fraction of the blend's


@dataclass(frozen=True)
class DemandForecast:
    units: FloatArray  # [region, category], as are the bounds of the 80% interval
    low: FloatArray
    high: FloatArray
    method: str
    notes: list[str] = field(default_factory=list)
    backtest: list[dict[str, Any]] = field(default_factory=list)


def forecast_demand(
    sales: MonthlyArrays,
    coordinates: FloatArray,
    config: DemandConfig,
    context: JobContext,
    architecture: SpatialArchitecture,
) -> DemandForecast:
    """Forecast the target month of `sales`. `coordinates` is [region, 2], from `lookup_coordinates`."""
    earlier_sales, actual = split_holdout(sales, MIN_TRAINING_MONTHS)
    if not earlier_sales:
        return _forecast_mean(sales)

    def train_member(history: DemandHistory, index: int) -> DemandNetwork:
        graph = build_region_graph(coordinates, history.orders.sum(1).T, config.neighbours)
        report_progress = context.track_step("demand networks", index, config.networks)
        return train_network(history, graph, architecture, context.device, context.seed * 100 + index, report_progress)

    # Backtest the first network. The arrays are [holdout month, region, category].
    first_network = train_member(DemandHistory(earlier_sales[0]), 0)
    predictions = [predict_demand([first_network], DemandHistory(earlier), context.device) for earlier in earlier_sales]
    network_units, holdout_errors = np.stack(predictions, 1)
    baselines = backtest_baselines(earlier_sales)
    baseline, baseline_weight = select_baseline(network_units, baselines, actual)
    blended = (1 - baseline_weight) * network_units + baseline_weight * baselines[baseline]
    integer_units = has_integer_units(sales.units[sales.months.is_complete][-HOLDOUT_MONTH_COUNT:])
    intervals = compute_leave_one_out_intervals(blended, holdout_errors, actual, integer_units)
    alternatives = {"network alone": network_units, **baselines} if baseline_weight else baselines
    backtest = [
        {"method": "cobuy", **compute_error_metrics(blended, actual, intervals)},
        *({"method": name, **compute_error_metrics(units, actual)} for name, units in alternatives.items()),
    ]

    # Train the other networks on all months, and predict the target month.
    history = DemandHistory(sales)
    other_networks = [train_member(history, index) for index in range(1, config.networks) if baseline_weight < 1]
    units, errors = predict_demand([first_network, *other_networks], history, context.device)
    units = (1 - baseline_weight) * units + baseline_weight * forecast_baselines(sales)[baseline]
    calibration = IntervalCalibration.from_holdout(blended, holdout_errors, actual)
    low, high = calibration.compute_interval(units, errors, integer_units)
    if not baseline_weight:
        return DemandForecast(units, low, high, "network", [], backtest)
    method, source = (
        (baseline, "that baseline") if baseline_weight == 1 else (f"network and {baseline}", "the mean of the two")
    )
    note = f'The baseline "{baseline}" beat the network in this shop\'s backtest, so the forecast is {source}.'
    return DemandForecast(units, low, high, method, [note], backtest)


def select_baseline(
    network_units: FloatArray, baselines: dict[str, FloatArray], actual: FloatArray
) -> tuple[str, float]:
    """Return the name of the best baseline on the holdout months, and its weight in the forecast: 0, 0.5 or 1.

    Three holdout months are a small sample, so a baseline that beats the network narrowly gets only 0.5.
    """
    errors = {name: _compute_selection_error(units, actual) for name, units in baselines.items()}
    best = min(errors, key=errors.__getitem__)
    if _compute_selection_error(network_units, actual) < errors[best]:
        return best, 0.0
    blend_error = _compute_selection_error((network_units + baselines[best]) / 2, actual)
    return best, 1.0 if errors[best] <= BASELINE_ONLY_ERROR_RATIO * blend_error else 0.5


def _compute_selection_error(forecast: FloatArray, actual: FloatArray) -> float:
    """Compute √(MAE · RMSE). MAE alone favors forecasting zero for sparse cells; the largest cell dominates RMSE."""
    error = forecast.astype(float) - actual
    return float(np.sqrt(abs(error).mean() * np.sqrt((error**2).mean())))


def _forecast_mean(sales: MonthlyArrays) -> DemandForecast:
    """Forecast a history that is too short to train and test a network."""
    units = forecast_baselines(sales)[THREE_MONTH_MEAN]
    order_size = sales.units.sum((0, 1)) / np.maximum(sales.orders.sum((0, 1)), 1)
    low, high = compute_count_interval(units, order_size, has_integer_units(sales.units))
    note = (
        f"The network needs {MIN_TRAINING_MONTHS + 1} whole months of orders and this shop has "
        f"{len(sales.months.complete)}, so the forecast is their mean and its interval is untested."
    )
    return DemandForecast(units, low, high, "mean", [note])
