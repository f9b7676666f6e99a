"""The demand backtest: run the whole forecast for each holdout month, and compare it with the baselines."""

from dataclasses import replace

import numpy as np
import polars as pl

from models.common.backtest import compute_error_metrics, split_holdout
from models.common.job import JobContext
from models.common.monthly import MonthlyArrays, find_forecast_months
from models.common.region_graph import lookup_coordinates
from models.common.spatial_layers import SPATIAL_ABLATIONS, SpatialArchitecture
from models.demand.baselines import backtest_baselines
from models.demand.config import DemandConfig
from models.demand.forecast import DemandForecast, forecast_demand
from models.demand.pipeline import load_sales
from streams.common.errors import InsufficientDataError
from streams.common.time import format_month
from streams.snapshot.snapshot import Snapshot


def evaluate_demand(
    snapshot: Snapshot, config: DemandConfig, context: JobContext, include_ablations: bool = False
) -> pl.DataFrame:
    """Return one row of error metrics per method. Model selection and calibration never see the month under test."""
    sales, _ = load_sales(snapshot, find_forecast_months(snapshot, context.target_month))
    histories, actual = split_holdout(sales, min_history_months=1)
    if not histories:
        raise InsufficientDataError("a demand backtest needs two whole months of orders, and this shop has one")
    coordinates = lookup_coordinates(sales.row_labels, snapshot.regions)

    def forecast_month(history: MonthlyArrays, method: str, architecture: SpatialArchitecture) -> DemandForecast:
        step = f"{method}, {format_month(history.months.target)}"
        step_context = replace(context, report_progress=lambda _, fraction: context.report_progress(step, fraction))
        return forecast_demand(history, coordinates, config, step_context, architecture)

    architectures = {"cobuy": SpatialArchitecture(), **(SPATIAL_ABLATIONS if include_ablations else {})}
    rows = []
    for method, architecture in architectures.items():
        forecasts = [forecast_month(history, method, architecture) for history in histories]
        units, low, high = np.stack([(forecast.units, forecast.low, forecast.high) for forecast in forecasts], 1)
        rows.append({"method": method, **compute_error_metrics(units, actual, (low, high))})
    rows += [
        {"method": name, **compute_error_metrics(units, actual)}
        for name, units in backtest_baselines(histories).items()
    ]
    return pl.DataFrame(rows).cast({pl.selectors.exclude("method"): pl.Float64})
