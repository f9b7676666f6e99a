from datetime import date, timedelta

import numpy as np
import pytest

from models.demand.seasons import SeasonalModel, count_weekdays
from tests.support.synthetic_demand import FIRST_MONTH

MONTHS = FIRST_MONTH + np.arange(37)


def generate_noise(series_count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.03, (36, series_count))


def test_weekday_counts_match_the_calendar():
    expected = np.zeros((36, 7))
    for day in (date(2023, 1, 1) + timedelta(days) for days in range(365 + 366 + 365)):
        expected[day.year * 12 + day.month - 1 - FIRST_MONTH, day.weekday()] += 1
    assert (count_weekdays(MONTHS[:-1]) == expected).all()


def test_each_series_learns_a_distinct_weekday_effect():
    true_effects = np.log(count_weekdays(MONTHS))
    assert SeasonalModel(MONTHS, true_effects[:-1] + generate_noise(7), np.ones(36)).predict() == pytest.approx(
        true_effects[-1], abs=0.07
    )


def test_annual_peak_is_predicted():
    true_effects = (MONTHS % 12 == 0)[:, None] * np.array([0.8, 0.0])
    assert SeasonalModel(MONTHS, true_effects[:-1] + generate_noise(2), np.ones(36)).predict() == pytest.approx(
        [0.8, 0], abs=0.08
    )


def test_level_shift_is_not_fitted_as_a_season():
    model = SeasonalModel(MONTHS, 1.0 * (np.arange(36) >= 24)[:, None] + generate_noise(5), np.ones(36))
    assert abs(model.compute_effects(36)).max() < 0.06
    assert model.predict() == pytest.approx(1, abs=0.08)


def test_training_example_effect_excludes_the_label_month():
    series = np.sin(MONTHS[:-1, None] * np.pi / 6) + generate_noise(30)
    perturbed = series.copy()
    perturbed[20] += 0.1
    before, after = (SeasonalModel(MONTHS, values, np.ones(36)) for values in (series, perturbed))
    assert (after.compute_effects(36) - before.compute_effects(36))[20].mean() > 0.02
    assert abs((after.compute_effects(20) - before.compute_effects(20))[20].mean()) < 0.005
