"""The trends backtest: forecast each of the last complete months from earlier ones, and score each top list."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.common.backtest import HOLDOUT_MONTH_COUNT, list_backtest_origins
from models.common.job import JobContext
from models.common.monthly import MONTHS_PER_YEAR, FloatArray, ForecastMonths, find_forecast_months
from models.trends.config import TrendConfig
from models.trends.filters import MonthFilters
from models.trends.network import TREND_ABLATIONS, TrendArchitecture
from models.trends.sales import MIN_HISTORY_MONTHS, TagSales
from models.trends.totals import compute_tag_totals
from models.trends.training import TrendTrainer
from streams.common.errors import InsufficientDataError
from streams.snapshot.snapshot import Snapshot

UNCALIBRATED_METHODS = ("month on month", "six-month mean")  # their scores are not probabilities

# Returns, by method name, the probability that each of the given pairs is on its top list.
type MethodPredictor = Callable[[TrendTrainer, NDArray[np.int64]], dict[str, FloatArray]]


def evaluate_trends(
    snapshot: Snapshot, config: TrendConfig, context: JobContext, include_ablations: bool = False
) -> pl.DataFrame:
    """Return one row per method with the columns method, auc, average_precision and calibration_error."""

    def predict_methods(trainer: TrendTrainer, pairs: NDArray[np.int64]) -> dict[str, FloatArray]:
        ablations = TREND_ABLATIONS.items() if include_ablations else ()
        return {
            "cobuy": trainer.predict_with_dytgraph(pairs, TrendArchitecture()),
            **{name: trainer.predict_with_dytgraph(pairs, variant, ensemble_size=1) for name, variant in ablations},
            "plain GRU": trainer.predict_with_plain_gru(pairs),
        }

    totals, months = compute_tag_totals(snapshot, config), find_forecast_months(snapshot, context.target_month)
    metrics = backtest_trends(totals, months, context, predict_methods, HOLDOUT_MONTH_COUNT)
    if metrics.is_empty():
        raise InsufficientDataError(
            f"a trends backtest needs {MIN_HISTORY_MONTHS + 1} complete months, and a tag that trended in one of the "
            f"last {HOLDOUT_MONTH_COUNT}; import older orders, or wait"
        )
    return metrics


def backtest_trends(
    totals: pl.DataFrame,
    months: ForecastMonths,
    context: JobContext,
    predict_methods: MethodPredictor,
    month_count: int,
) -> pl.DataFrame:
    """Score the methods and the baselines on the last `month_count` months. Empty if no month can be forecast."""
    origins = list_backtest_origins(months.filter_months(totals["month"].unique()), MIN_HISTORY_MONTHS)
    origins = [origin for origin in origins if origin.target - origin.latest <= MONTHS_PER_YEAR][-month_count:]
    report_progress, tables = context.track_step("Backtesting trends"), []
    for index, origin in enumerate(origins):
        report_progress(index / len(origins))
        sales = TagSales.from_totals(totals, origin)
        pairs = sales.list_current_pairs()
        is_eligible = sales.is_eligible(pairs)
        probabilities = predict_methods(TrendTrainer(sales, context.suppress_progress()), pairs)
        scores = {name: values * is_eligible for name, values in probabilities.items()} | score_baselines(sales, pairs)
        keys = ["community", "category", "tag"]
        actual = totals.filter(month=origin.target).select(*keys, "listed")
        table = sales.get_labels(pairs).join(actual, on=keys, how="left", maintain_order="left")
        trended = pl.col("listed").fill_null(False) & pl.Series(is_eligible)
        table = table.with_columns(month=origin.target, eligible=is_eligible, trended=trended)
        tables += [table.with_columns(method=pl.lit(name), score=values) for name, values in scores.items()]
    report_progress(1.0)
    return compute_trend_metrics(pl.concat(tables)) if tables else pl.DataFrame()


def score_baselines(sales: TagSales, pairs: NDArray[np.int64]) -> dict[str, FloatArray]:
    """Score `pairs` by last month's top list (the paper's baseline), and by the mean ratio of units to threshold."""
    six_month_mean = MonthFilters(sales.months.is_complete, step_count=1).build_window_mean(6)
    _, _, top_lists = sales.split_pairs(pairs)
    thresholds = np.where(sales.thresholds > 0, sales.thresholds, 1)[top_lists]
    log_ratios = np.log((sales.units[pairs].toarray() + 0.5) / (thresholds + 0.5))
    return {
        "month on month": sales.get_month_values(sales.listed, pairs, sales.months.latest),
        "six-month mean": np.exp(log_ratios @ six_month_mean)[:, 0] * sales.is_eligible(pairs),
    }


def compute_trend_metrics(predictions: pl.DataFrame) -> pl.DataFrame:
    """Compute each method's metrics from the columns method, month, community, category, score, eligible and trended.

    AUC and average precision are means over the top lists in which some but not all eligible tags trended; tied
    scores share a rank. The calibration error is the expected calibration error of the eligible tags over ten bins.
    """
    score, trended, eligible = pl.col("score"), pl.col("trended"), pl.col("eligible")
    positives = trended.sum().cast(pl.Float64)
    per_list = predictions.group_by("method", "month", "community", "category", maintain_order=True).agg(
        has_both_classes=positives.is_between(0, eligible.sum(), closed="none"),
        auc=(score.rank().filter(trended).sum() - positives * (positives + 1) / 2) / positives / (pl.len() - positives),
        average_precision=(
            score.filter(trended).rank("max", descending=True) / score.rank("max", descending=True).filter(trended)
        ).mean(),
    )
    means = (
        per_list.filter("has_both_classes")
        .group_by("method", maintain_order=True)
        .agg(pl.mean("auc", "average_precision"))
    )
    calibration = (
        predictions.filter(eligible, ~pl.col("method").is_in(UNCALIBRATED_METHODS))
        .group_by("method", (score * 10).floor())
        .agg(error=(score - trended).sum().abs(), count=pl.len())
        .group_by("method")
        .agg(calibration_error=pl.col("error").sum() / pl.col("count").sum())
    )
    return means.join(calibration, on="method", how="left", maintain_order="left")
