"""Rolling-origin backtests, which forecast each holdout month from the months before it, and their error metrics."""

from dataclasses import replace

from models.common.monthly import FloatArray, ForecastMonths, MonthlyArrays

HOLDOUT_MONTH_COUNT = 3


def list_backtest_origins(months: ForecastMonths, min_history_months: int) -> list[ForecastMonths]:
    """Return, oldest first, a forecast of each complete month that follows at least `min_history_months` others."""
    indices = range(min_history_months, len(months.complete))
    return [ForecastMonths(months.complete[index], months.complete[:index]) for index in indices]


def split_holdout(arrays: MonthlyArrays, min_history_months: int) -> tuple[list[MonthlyArrays], FloatArray]:
    """Hold out up to `HOLDOUT_MONTH_COUNT` of the last complete months.

    Returns:
        For each holdout month, a view of `arrays` that ends before it; and its units, [holdout month, row, column].
    """
    origins = list_backtest_origins(arrays.months, min_history_months)[-HOLDOUT_MONTH_COUNT:]
    ends = [origin.axis_length for origin in origins]
    histories = [
        replace(arrays, months=origin, units=arrays.units[:end], orders=arrays.orders[:end])
        for origin, end in zip(origins, ends, strict=True)
    ]
    return histories, arrays.units[ends]


def compute_error_metrics(
    forecast: FloatArray, actual: FloatArray, interval: tuple[FloatArray, FloatArray] | None = None
) -> dict[str, float | None]:
    """Compute metrics over all elements. One that is undefined, such as R² of a constant `actual`, is None."""
    error = forecast.astype(float) - actual
    actual_mean, actual_variance = actual.mean(dtype=float), actual.var(dtype=float)
    mae, mse = float(abs(error).mean()), float((error**2).mean())
    return {
        "wape": float(mae / actual_mean) if actual_mean else None,
        "mae": mae,
        "rmse": mse**0.5,
        "r2": float(1 - mse / actual_variance) if actual_variance else None,
        "bias": float(error.mean() / actual_mean) if actual_mean else None,
        "coverage": float(((interval[0] <= actual) & (actual <= interval[1])).mean()) if interval else None,
    }
