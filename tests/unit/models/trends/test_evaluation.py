import polars as pl
import pytest

from models.trends.evaluation import compute_trend_metrics


def test_metrics_match_a_worked_example_with_a_tie():
    predictions = pl.DataFrame({"score": [0.95, 0.55, 0.55, 0.15], "trended": [True, True, False, False]})
    predictions = predictions.with_columns(method=pl.lit("m"), month=0, community=0, category=0, eligible=True)
    expected = (3.5 / 4, (1 + 2 / 3) / 2, (0.05 + 0.1 + 0.15) / 4)
    assert compute_trend_metrics(predictions).row(0)[1:] == pytest.approx(expected)
