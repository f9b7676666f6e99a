"""80% prediction intervals: calibrated on holdout errors if there are any, and otherwise from a count model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaincinv, ndtri  # the gamma and normal quantile functions; scipy.stats is slow to import

from models.common.monthly import FloatArray

QUANTILES = np.array([0.1, 0.9])
MAX_BIN_COUNT, MIN_BIN_SIZE = 12, 200  # cells are calibrated in bins of similar forecast size
# Normal pseudo-residuals with a mean absolute value of 1, added to every bin so that a small sample cannot narrow it.
PRIOR_RESIDUALS = ndtri((np.arange(20) + 0.5) / 20) * np.sqrt(np.pi / 2)
DEFAULT_RATE_VARIATION = np.array(0.3)  # the monthly coefficient of variation of a cell's rate, without a backtest
EPSILON = 1e-9


@dataclass(frozen=True)
class IntervalCalibration:
    """Quantiles of the standardized residual, (actual - mean) / expected error, as a function of the forecast."""

    log_means: FloatArray  # [bin]: the median log forecast, ascending
    residual_quantiles: FloatArray  # [bin, quantile]

    @classmethod
    def from_holdout(cls, mean: FloatArray, expected_error: FloatArray, actual: FloatArray) -> Self:
        """Calibrate on holdout forecasts, their expected absolute errors and the outcomes, all of one shape."""
        is_usable = expected_error > EPSILON
        if not is_usable.any():
            return cls(np.zeros(1), np.quantile(PRIOR_RESIDUALS, QUANTILES)[None])
        order = np.argsort(mean[is_usable])
        log_means = np.log(mean[is_usable] + EPSILON)[order]
        residuals = ((actual - mean)[is_usable] / expected_error[is_usable])[order]
        # Bins hold equal sums of √mean. With equal counts, a sparse shop's near-empty cells would fill them all.
        mass = np.exp(log_means / 2).cumsum(dtype=float)
        edges = [len(log_means)]
        for edge in np.searchsorted(mass, mass[-1] * np.arange(MAX_BIN_COUNT - 1, 0, -1) / MAX_BIN_COUNT).tolist():
            if MIN_BIN_SIZE <= edge <= edges[-1] - MIN_BIN_SIZE:
                edges.append(edge)
        splits = edges[:0:-1]
        quantiles = [np.quantile(np.append(part, PRIOR_RESIDUALS), QUANTILES) for part in np.split(residuals, splits)]
        return cls(np.array([np.median(part) for part in np.split(log_means, splits)]), np.array(quantiles))

    def compute_interval(
        self, mean: FloatArray, expected_error: FloatArray, integer_units: bool
    ) -> tuple[FloatArray, FloatArray]:
        low, high = (
            mean + expected_error * np.interp(np.log(mean + EPSILON), self.log_means, quantile)
            for quantile in self.residual_quantiles.T
        )
        return _clip_interval(mean, low, high, integer_units)


def compute_leave_one_out_intervals(
    mean: FloatArray, expected_error: FloatArray, actual: FloatArray, integer_units: bool
) -> tuple[FloatArray, FloatArray]:
    """Compute each holdout month's interval, calibrated on the other months. All arrays are [holdout month, ...]."""
    bounds = []
    for month in range(len(mean)):
        other_months = (np.delete(array, month, 0) for array in (mean, expected_error, actual))
        calibration = IntervalCalibration.from_holdout(*other_months)
        bounds.append(calibration.compute_interval(mean[month], expected_error[month], integer_units))
    low, high = np.stack(bounds, 1)
    return low, high


def compute_count_interval(
    mean: FloatArray, order_size: FloatArray, integer_units: bool, rate_variation: FloatArray = DEFAULT_RATE_VARIATION
) -> tuple[FloatArray, FloatArray]:
    """Compute a gamma interval for Poisson orders of `order_size` units each.

    `rate_variation` is the coefficient of variation of the Poisson rate.
    """
    scale = order_size + rate_variation**2 * mean + EPSILON
    low, high = (gammaincinv(np.maximum(mean / scale, 1e-6), quantile) * scale for quantile in QUANTILES)
    return _clip_interval(mean, low, high, integer_units)


def has_integer_units(units: FloatArray) -> bool:
    """Return whether all `units` are integers, as when items are sold by count and not by weight."""
    return bool((units == np.round(units)).all())


def _clip_interval(
    mean: FloatArray, low: FloatArray, high: FloatArray, integer_units: bool
) -> tuple[FloatArray, FloatArray]:
    """Round the bounds if `integer_units`, and enforce 0 <= low <= mean <= high."""
    if integer_units:
        low, high = np.round(low), np.round(high)
    return np.clip(low, 0, mean), np.maximum(high, mean)
