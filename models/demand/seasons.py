"""Seasonal and calendar effects in monthly series, by Bayesian model averaging over Gaussian processes.

A log series is the sum of a random-walk level, an annual season, an effect of the month's weekday counts, and noise.
The variances of these components differ between shops and series. So each kernel on a small grid is fitted, and each
series weights the kernels by its likelihood times a prior that is estimated from all series.
"""

import calendar
from itertools import product
from math import inf

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import softmax

from models.common.monthly import FloatArray

# The grid. Variances are relative to the noise variance.
WALK_VARIANCES = (0.02, 0.1, 0.4, 2.0)
SEASON_VARIANCES = (0.0, 0.4, 2.0, 10.0)
CALENDAR_PARAMETERS = (  # working-day variance, weekday variance, length scale in months (delivery days can change)
    (0.0, 0.0, inf),
    (0.6, 0.06, inf),
    (3.0, 0.3, inf),
    (15.0, 1.5, inf),
    (0.0, 0.4, 24),
    (0.3, 1.5, 24),
)
SMOOTH_SEASON_SHARE = 0.2  # the fraction of the seasonal variance that adjacent months share
TREND_VARIANCE, TREND_LENGTH_MONTHS = 0.2, 12  # of a local linear trend, relative to the walk variance
NOISE_EXPONENT = 3  # the walk variance scales with noise to this power, so a new shop's growth is not fitted as season
# A level shift exceeds SHIFT_THRESHOLD times the median monthly change, and lasts at least SHIFT_MONTHS.
SHIFT_THRESHOLD, SHIFT_MONTHS = 3, 5
MASKED_MONTH_COUNT = 9  # hidden from a training example, whose label would otherwise leak through the smooth season
PRIOR_SERIES_COUNT = 10  # the weight of the uniform prior over kernels, in series


def count_weekdays(months: NDArray[np.int64]) -> FloatArray:
    """Count the occurrences of each weekday in each month, [month, 7], Monday first."""
    ranges = [calendar.monthrange(month // 12, month % 12 + 1) for month in months.tolist()]
    first_weekdays, day_counts = np.array(ranges).T
    return np.where((np.arange(7) - first_weekdays[:, None]) % 7 < day_counts[:, None] - 28, 5.0, 4.0)


class SeasonalModel:
    """The posterior of several series over the same months.

    Args:
        months: [month + 1]: the observed months, then the month to forecast.
        series: [month, series].
        noise: [month]: the relative noise variance.
    """

    def __init__(self, months: NDArray[np.int64], series: FloatArray, noise: FloatArray) -> None:
        level_kernels, effect_kernels = _build_kernels(months, noise)
        kernels = level_kernels + effect_kernels
        series = _remove_level_shift(series)
        self._mean = series.mean(0)
        series = series - self._mean
        self._forecast_kernels, self._effect_kernels = kernels[:, -1, :-1], effect_kernels[:, :, :-1]
        covariance = kernels[:, :-1, :-1] + np.diag(noise)
        self._precision = np.linalg.inv(covariance)
        coefficients = self._precision @ series  # [kernel, month, series]
        mahalanobis = (coefficients * series).sum(1) + 1e-9
        log_likelihood = -0.5 * (np.linalg.slogdet(covariance)[1][:, None] + (len(series) - 1) * np.log(mahalanobis))
        self._coefficients = coefficients * _compute_kernel_weights(log_likelihood, mahalanobis[0] > 1e-6)[:, None]
        self._effects = np.tensordot(self._effect_kernels, self._coefficients, ((0, 2), (0, 1)))

    def compute_effects(self, origin: int) -> FloatArray:
        """Return the seasonal plus calendar effects, [month + 1, series], with the months from `origin` masked.

        A training example then estimates its month's season from other years only, as a real forecast does.
        """
        masked = slice(origin, origin + MASKED_MONTH_COUNT)
        influence = self._precision[:, :, masked] @ np.linalg.inv(self._precision[:, masked, masked])
        masked_effects = np.tensordot(self._effect_kernels @ influence, self._coefficients[:, masked], ((0, 2), (0, 1)))
        return np.asarray(self._effects - masked_effects)

    def predict(self) -> FloatArray:
        """Return the posterior mean of each series in the month to forecast."""
        return np.asarray(self._mean + np.tensordot(self._forecast_kernels, self._coefficients))


def _remove_level_shift(series: FloatArray) -> FloatArray:
    """Shift the months before each series' largest level shift, if it has one, to the level after it.

    Such a shift, as when a store opens or items change category, would otherwise be fitted as a season.
    """
    span = SHIFT_MONTHS
    if len(series) < 3 * span:
        return series
    windows = sliding_window_view(series, span, axis=0)
    low, high = windows.min(-1), windows.max(-1)
    separation = np.maximum(low[span:] - high[:-span], low[:-span] - high[span:])  # between consecutive windows
    start, columns = separation.argmax(0), np.arange(series.shape[1])
    shift = np.median(windows[start + span, columns] - windows[start, columns], axis=-1)
    has_shift = separation[start, columns] > SHIFT_THRESHOLD * np.median(abs(np.diff(series, axis=0)), axis=0)
    return np.asarray(series + has_shift * shift * (np.arange(len(series))[:, None] < start + span))


def _build_kernels(months: NDArray[np.int64], noise: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the covariances of the level and of the seasonal plus calendar effects, [kernel, month + 1, month + 1]."""
    distances = abs(months[:, None] - months)
    elapsed = np.append(0, np.diff(months) * np.maximum(noise, 1) ** NOISE_EXPONENT).cumsum()
    scaled_distances = distances / TREND_LENGTH_MONTHS
    trend = TREND_VARIANCE * TREND_LENGTH_MONTHS**2 * (1 + scaled_distances) * np.exp(-scaled_distances)
    walk = np.minimum(elapsed[:, None], elapsed) + trend
    smooth_season = np.exp(-8 * np.sin(np.pi * distances / 12) ** 2)
    season = (1 - SMOOTH_SEASON_SHARE) * (distances % 12 == 0) + SMOOTH_SEASON_SHARE * smooth_season
    weekdays = count_weekdays(months)
    weekdays -= weekdays.mean(1, keepdims=True)
    working_days = weekdays[:, :5].sum(1)
    calendar_kernels = [
        (working_day_variance * np.outer(working_days, working_days) + weekday_variance * weekdays @ weekdays.T)
        * np.exp(-distances / length_scale)
        for working_day_variance, weekday_variance, length_scale in CALENDAR_PARAMETERS
    ]
    grid = list(product(WALK_VARIANCES, SEASON_VARIANCES, calendar_kernels))
    level_kernels = np.array([1e4 + variance * walk for variance, _, _ in grid])  # 1e4 is a flat prior on the mean
    return level_kernels, np.array([variance * season + calendar_kernel for _, variance, calendar_kernel in grid])


def _compute_kernel_weights(log_likelihood: FloatArray, is_informative: NDArray[np.bool_]) -> FloatArray:
    """Return the posterior over kernels, [kernel, series], under a prior fitted by EM to the informative series."""
    prior: FloatArray = np.ones(len(log_likelihood))
    for _ in range(8):
        weights: FloatArray = softmax(log_likelihood + np.log(prior)[:, None], axis=0)
        prior = weights[:, is_informative].sum(1) + PRIOR_SERIES_COUNT / len(prior)
    return weights
