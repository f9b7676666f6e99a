"""The bundles job. Training code is imported inside the methods, so that listing the jobs does not load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, override

from models.bundles.config import BundleConfig
from models.common.job import Job, JobContext, RecommenderEvaluator, ValidationResult

if TYPE_CHECKING:
    import polars as pl

    from models.registry.artifact import Model
    from streams.snapshot.snapshot import Snapshot


class BundleJob(Job[BundleConfig]):
    name = "bundles"
    uses_target_month = False

    @override
    def train(self, snapshot: Snapshot, config: BundleConfig, context: JobContext) -> Model:
        from models.bundles.training.pipeline import train_model

        return train_model(snapshot, config, context)

    @override
    def validate(self, candidate: Model, context: JobContext, evaluator: RecommenderEvaluator) -> ValidationResult:
        """Test `candidate` on the holdout orders, through the serving code."""
        report_progress = context.track_step("checking on the newest orders")
        report_progress(0)
        result = evaluator.validate_release(candidate)
        report_progress(1)
        return result

    @override
    def evaluate(
        self,
        snapshot: Snapshot,
        config: BundleConfig,
        context: JobContext,
        evaluator: RecommenderEvaluator,
        include_ablations: bool,
    ) -> pl.DataFrame:
        """`include_ablations` has no effect: the ablations of this model are in `benchmarks.ablation`."""
        from models.bundles.data.splits import find_backtest_start

        start_time = find_backtest_start(snapshot)
        model = self.train(snapshot.truncate_at(start_time), config, context)
        context.report_progress("replaying the newest orders", 0)
        return evaluator.run_backtest(model, start_time)
