"""Linear filters over months that skip gaps. A filter is a [month, step] matrix: `series @ filter` is [row, step].

A step is a forecast origin: the end of one month, from which the next is predicted. Only the label filter reads a
month after its step.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from models.common.monthly import MONTHS_PER_YEAR, FloatArray

BASELINE_HALF_LIFE = 4  # months


@dataclass(frozen=True)
class MonthFilters:
    is_complete: NDArray[np.bool_]  # [month]
    step_count: int  # the steps are the last `step_count` months

    @cached_property
    def _lags(self) -> NDArray[np.int64]:
        """[month, step]: how many months before the step's predicted month; 0 for a gap or a future month."""
        months = np.arange(len(self.is_complete))
        return np.where(self.is_complete[:, None], np.maximum(months[-self.step_count :] + 1 - months[:, None], 0), 0)

    def build_decayed_mean(self, half_life: float) -> FloatArray:
        """Build a mean whose weights halve every `half_life` months."""
        return _normalize_columns((self._lags > 0) * 0.5 ** (self._lags / half_life))

    def build_window_mean(self, month_count: int) -> FloatArray:
        """Build the mean of the complete months among the last `month_count`."""
        return _normalize_columns((self._lags > 0) & (self._lags <= month_count))

    def build_lag(self, lag: int) -> FloatArray:
        """Select the month `lag` months before the predicted one, or the baseline mean if it is not complete."""
        selected = self._lags == lag
        return np.where(selected.any(0), selected, self.build_decayed_mean(BASELINE_HALF_LIFE)).astype(np.float32)

    def build_lag_deviation(self, lag: int) -> FloatArray:
        """Select the month at `lag` minus the baseline mean, which is zero if that month is not complete."""
        return self.build_lag(lag) - self.build_decayed_mean(BASELINE_HALF_LIFE)

    def build_seasonal_sums(self, lag: int, year_count: int) -> tuple[FloatArray, FloatArray]:
        """Build the sum of the month at `lag` over `year_count` years, and the sum of the annual means around them."""
        same_months, annual_means = np.zeros((2, *self._lags.shape), np.float32)
        for yearly_lag in range(lag, lag + year_count * MONTHS_PER_YEAR, MONTHS_PER_YEAR):
            selected = self._lags == yearly_lag
            same_months += selected
            centered_year = (self._lags > 0) & (abs(self._lags - yearly_lag) <= MONTHS_PER_YEAR // 2)
            annual_means += _normalize_columns(centered_year) * selected.any(0)
        return same_months, annual_means

    def build_label_filter(self) -> FloatArray:
        """Select each step's predicted month. The last step's column is zero."""
        return np.eye(len(self.is_complete), k=-1, dtype=np.float32)[:, -self.step_count :]


def _normalize_columns(weights: FloatArray | NDArray[np.bool_]) -> FloatArray:
    return np.asarray(weights / np.maximum(weights.sum(0), 1e-300), np.float32)
