"""Compares a listings model with the constant mean prediction on the holdout listings."""

from typing import Any

import numpy as np

from models.common.backtest import compute_error_metrics
from models.common.monthly import FloatArray
from models.registry.artifact import Model

MAX_ERROR_RATIO = 0.98  # the model gets a warning unless its RMSE is below this fraction of the mean's


def evaluate_holdout(scores: FloatArray, targets: FloatArray, training_mean: float) -> Model:
    """Return a partial model with the backtest rows and, if `scores` barely beat `training_mean`, a warning note."""
    predictions = {"cobuy": scores, "mean": np.full(len(targets), training_mean)}
    backtest: list[dict[str, Any]] = [
        {"method": name, **compute_error_metrics(values, targets)} for name, values in predictions.items()
    ]
    model_rmse, mean_rmse = (row["rmse"] for row in backtest)
    warning = "The model does little or no better than the mean: these columns say little about the outcome."
    return Model(notes=[warning] if model_rmse >= MAX_ERROR_RATIO * mean_rmse else [], backtest=backtest)
