import numpy as np
import pytest

from models.demand.intervals import IntervalCalibration, compute_count_interval


def test_calibration_covers_80_percent_of_small_and_large_cells_despite_a_wrong_expected_error():
    rng = np.random.default_rng(0)
    mean = rng.lognormal(4, 1, 20_000)
    past, future = (rng.gamma(mean / 5, 5) for _ in range(2))
    low, high = IntervalCalibration.from_holdout(mean, 0.05 * mean, past).compute_interval(
        mean, 0.05 * mean, integer_units=False
    )
    covered = (low <= future) & (future <= high)
    assert [covered[mean < 55].mean(), covered[mean >= 55].mean()] == pytest.approx([0.8, 0.8], abs=0.03)


def test_small_sample_of_zero_residuals_does_not_narrow_the_interval():
    mean, expected_error = np.full(3, 100.0), np.full(3, 10.0)
    low, high = IntervalCalibration.from_holdout(mean, expected_error, mean).compute_interval(
        mean, expected_error, integer_units=True
    )
    assert (low < 90).all() and (high > 110).all()


def test_count_interval_approximates_poisson_quantiles():
    low, high = compute_count_interval(np.array([0.0, 100.0]), np.array(1.0), True, rate_variation=np.array(0.0))
    assert (low.tolist(), high.tolist()) == ([0, 87], [0, 113])


@pytest.mark.parametrize("seed", range(10))
def test_interval_contains_the_mean_and_is_non_negative(seed):
    rng = np.random.default_rng(seed)
    mean, expected_error, actual = rng.lognormal(0, 3, (3, rng.integers(1, 900))) * rng.integers(0, 2, (3, 1))
    for low, high in (
        IntervalCalibration.from_holdout(mean, expected_error, actual).compute_interval(
            mean, expected_error, bool(seed % 2)
        ),
        compute_count_interval(mean, expected_error, bool(seed % 2)),
    ):
        assert ((low >= 0) & (low <= mean) & (mean <= high) & np.isfinite(high)).all()
