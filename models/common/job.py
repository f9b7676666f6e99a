"""The interface of a training job. Importable without polars or msgspec, which GPU benchmark images lack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import polars as pl

    from models.registry.artifact import Model
    from streams.snapshot.snapshot import Snapshot

type ProgressCallback = Callable[[str, float], None]  # receives a step's name and its completed fraction, 0 to 1


def discard_progress(step: str, fraction: float) -> None:
    """The `ProgressCallback` of a run that displays no progress."""


@dataclass(frozen=True)
class JobContext:
    """The parameters of one run of a job."""

    device: str = "cpu"
    target_month: int | None = None  # the month to forecast; None for the month of the snapshot's watermark
    previous_model: Model | None = None  # of the live release, for a warm start
    seed: int = 0
    report_progress: ProgressCallback = discard_progress

    def track_step(self, step: str, part_index: int = 0, part_count: int = 1) -> Callable[[float], None]:
        """Return a callback that reports the completed fraction of one of the `part_count` equal parts of `step`."""
        return lambda fraction: self.report_progress(step, (part_index + fraction) / part_count)

    def suppress_progress(self) -> JobContext:
        """Return a copy that reports no progress."""
        return replace(self, report_progress=discard_progress)


class ValidationResult(NamedTuple):
    refusal_reason: str | None  # None if the model may go live
    backtest: list[dict[str, Any]]  # the rows to store with the release


class RecommenderEvaluator(Protocol):
    """Replays orders through the recommendation pipeline, to measure a model as it would be served.

    The pipeline needs faiss, which cannot share a process with torch, so the job's caller supplies an
    implementation that runs in another process.
    """

    def validate_release(self, candidate: Model) -> ValidationResult:
        """Compare `candidate` with the live release and the baselines on the newest orders."""

    def run_backtest(self, model: Model, start_time: int) -> pl.DataFrame:
        """Measure `model` and the baselines on the orders from `start_time` (Unix microseconds) onward."""


class Job[Config](Protocol):
    """A model that is trained on a snapshot and released on a schedule. `models.jobs.JOBS` lists them all.

    Serving processes list the jobs and must not load torch, so an implementation imports its training code inside
    its methods.
    """

    name: str  # also the job's settings section and its directory in the registry
    uses_target_month: bool  # whether the result depends on `JobContext.target_month`

    def train(self, snapshot: Snapshot, config: Config, context: JobContext) -> Model:
        """Train a model. Raise `InsufficientDataError` if `snapshot` has too few orders or months."""

    def validate(self, candidate: Model, context: JobContext, evaluator: RecommenderEvaluator) -> ValidationResult:
        """Decide whether `candidate` may go live. By default it may, with the backtest that training produced."""
        return ValidationResult(None, candidate.backtest)

    def evaluate(
        self,
        snapshot: Snapshot,
        config: Config,
        context: JobContext,
        evaluator: RecommenderEvaluator,
        include_ablations: bool,
    ) -> pl.DataFrame:
        """Train on earlier orders and test on later ones. Return one row of metrics per method, cobuy's first."""
