"""The demand job. Importing this module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, override

from models.common.job import Job, JobContext, RecommenderEvaluator
from models.demand.config import DemandConfig

if TYPE_CHECKING:
    import polars as pl

    from models.registry.artifact import Model
    from streams.snapshot.snapshot import Snapshot


class DemandJob(Job[DemandConfig]):
    name = "demand"
    uses_target_month = True

    @override
    def train(self, snapshot: Snapshot, config: DemandConfig, context: JobContext) -> Model:
        from models.demand.pipeline import train_model

        return train_model(snapshot, config, context)

    @override
    def evaluate(
        self,
        snapshot: Snapshot,
        config: DemandConfig,
        context: JobContext,
        evaluator: RecommenderEvaluator,
        include_ablations: bool,
    ) -> pl.DataFrame:
        from models.demand.evaluation import evaluate_demand

        return evaluate_demand(snapshot, config, context, include_ablations)
