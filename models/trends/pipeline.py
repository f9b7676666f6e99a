"""Builds a trends model: for each pair, the probability that it trends in the target month."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.common.job import JobContext
from models.common.monthly import MONTHS_PER_YEAR, FloatArray, find_forecast_months
from models.registry.artifact import Model
from models.trends.config import TrendConfig
from models.trends.evaluation import backtest_trends
from models.trends.network import TrendArchitecture
from models.trends.sales import TagSales
from models.trends.totals import compute_tag_totals
from models.trends.training import TrendTrainer
from streams.common.time import format_month
from streams.snapshot.snapshot import Snapshot


def train_model(snapshot: Snapshot, config: TrendConfig, context: JobContext) -> Model:
    """Return a model whose table "trends" scores every current pair, highest score first."""
    totals, months = compute_tag_totals(snapshot, config), find_forecast_months(snapshot, context.target_month)
    sales = TagSales.from_totals(totals, months)
    pairs = sales.list_current_pairs()
    table = _build_table(sales, pairs, TrendTrainer(sales, context).predict_with_dytgraph(pairs, TrendArchitecture()))
    return Model(
        tables={"trends": table if config.per_category else table.drop("category")},
        notes=_build_notes(sales),
        backtest=backtest_trends(totals, months, context, _predict_with_one_network, month_count=1).to_dicts(),
        metadata={"month": format_month(months.target), "compared_with": format_month(sales.reference_month)},
    )


def _predict_with_one_network(trainer: TrendTrainer, pairs: NDArray[np.int64]) -> dict[str, FloatArray]:
    """Keep the backtest that is stored with a release cheap. `cobuy evaluate` tests the full ensemble."""
    return {"cobuy": trainer.predict_with_dytgraph(pairs, TrendArchitecture(), ensemble_size=1)}


def _build_table(sales: TagSales, pairs: NDArray[np.int64], probabilities: FloatArray) -> pl.DataFrame:
    def get_units(month: int) -> pl.Series:
        return pl.Series(sales.get_month_values(sales.units, pairs, month)).cast(pl.Float64).round(3)

    table = sales.get_labels(pairs).select(
        pl.lit(format_month(sales.months.target)).alias("month"),
        "community",
        "tag",
        pl.Series("score", probabilities * sales.is_eligible(pairs), pl.Float64),
        "category",
        recent_units=get_units(sales.months.latest),
        last_year_units=get_units(sales.reference_month),
        compared_with=pl.lit(format_month(sales.reference_month)),
    )
    return table.sort("score", descending=True, maintain_order=True)


def _build_notes(sales: TagSales) -> list[str]:
    notes = []
    if sales.reference_month != (year_ago := sales.months.target - MONTHS_PER_YEAR):
        notes.append(
            f"{format_month(year_ago)} is not a whole month of orders here, so a trend is a tag that was "
            f"off the top list in {format_month(sales.reference_month)}, the oldest whole month since."
        )
    if gaps := ", ".join(sales.months.gap_names):
        notes.append(f"Months without orders were treated as gaps, not as months without demand: {gaps}.")
    return notes
