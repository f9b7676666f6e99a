import pytest

from benchmarks.walks import measure_time_to_target


def simulate_training(walks_per_item):
    """Each walk per item takes a second, and adds 0.01 to the hit rate."""
    return {"seconds": float(walks_per_item)}, (walks_per_item / 100,)


def test_the_time_to_a_hit_rate_is_interpolated_between_two_runs():
    row = measure_time_to_target("linear", simulate_training, float, target=0.07, timeout_seconds=60)
    assert row["seconds"] == pytest.approx(7)
    assert "note" not in row


def test_a_method_that_times_out_is_marked_as_a_lower_bound():
    row = measure_time_to_target("slow", simulate_training, float, target=0.5, timeout_seconds=3)
    assert row["seconds"] == 4
    assert "lower bound" in row["note"]
