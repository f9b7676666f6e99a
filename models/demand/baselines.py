"""Naive forecasts, which the network is compared with and which replace it when they are better."""

import numpy as np

from models.common.monthly import MONTHS_PER_YEAR, FloatArray, MonthlyArrays

THREE_MONTH_MEAN = "three-month mean"


def forecast_baselines(sales: MonthlyArrays) -> dict[str, FloatArray]:
    """Return each baseline's forecast, [region, category]. Gaps are skipped; a missing year-ago month uses the last."""
    complete = np.flatnonzero(sales.months.is_complete)
    year_ago = sales.months.axis_length - MONTHS_PER_YEAR
    return {
        "last month": sales.units[complete[-1]],
        "same month last year": sales.units[year_ago if year_ago in complete else complete[-1]],
        THREE_MONTH_MEAN: sales.units[complete[-3:]].mean(0),
        "six-month mean": sales.units[complete[-6:]].mean(0),
    }


def backtest_baselines(histories: list[MonthlyArrays]) -> dict[str, FloatArray]:
    """Return each baseline's forecasts from the `histories` of `split_holdout`, [holdout month, region, category]."""
    forecasts = [forecast_baselines(history) for history in histories]
    return {name: np.stack([forecast[name] for forecast in forecasts]) for name in forecasts[0]}
