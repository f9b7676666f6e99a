"""The trends job. Importing this module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, override

from models.common.job import Job, JobContext, RecommenderEvaluator
from models.trends.config import TrendConfig

if TYPE_CHECKING:
    import polars as pl

    from models.registry.artifact import Model
    from streams.snapshot.snapshot import Snapshot


class TrendJob(Job[TrendConfig]):
    name = "trends"
    uses_target_month = True

    @override
    def train(self, snapshot: Snapshot, config: TrendConfig, context: JobContext) -> Model:
        from models.trends.pipeline import train_model

        return train_model(snapshot, config, context)

    @override
    def evaluate(
        self,
        snapshot: Snapshot,
        config: TrendConfig,
        context: JobContext,
        evaluator: RecommenderEvaluator,
        include_ablations: bool,
    ) -> pl.DataFrame:
        from models.trends.evaluation import evaluate_trends

        return evaluate_trends(snapshot, config, context, include_ablations)
