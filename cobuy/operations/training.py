"""Running a job: training, validating and releasing a model, or backtesting it."""

import copy
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from hashlib import blake2b
from importlib.metadata import version

import polars as pl
from msgspec.structs import replace

from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import WorkerProcess
from models.common.job import JobContext, ProgressCallback, ValidationResult, discard_progress
from models.jobs import JOBS
from models.registry.artifact import Model, Release
from models.registry.lease import hold_job_lease
from models.registry.records import JobRun, ReleaseMetadata
from streams.common.errors import CobuyError, InsufficientDataError, StateError
from streams.snapshot.snapshot import Snapshot

BACKTEST_CASE_COUNT = 5_000


def run_job(
    shop: ShopContext,
    job_name: str,
    month: int | None = None,
    force: bool = False,
    report_progress: ProgressCallback = discard_progress,
) -> ReleaseMetadata | None:
    """Train `job_name` and record the run. Return the new release, which may have been refused.

    Unless `force` is set, return None without training if the orders and settings are those of the last run.
    """
    month = month if JOBS[job_name].uses_target_month else None
    with hold_job_lease(shop.object_store, lambda: report_progress("waiting for another job", 0)):
        last_run, release = shop.registry.read_last_run(job_name), None
        run = replace(last_run, started_at=time.time())
        try:
            snapshot = shop.load_snapshot()
            inputs = (snapshot.fingerprint, getattr(shop.settings, job_name), month, version("cobuy"))
            fingerprint = blake2b(repr(inputs).encode(), digest_size=12).hexdigest()
            run = replace(run, order_count=snapshot.order_count, fingerprint=fingerprint)
            if force or fingerprint != last_run.fingerprint or not _has_valid_result(shop, job_name, last_run):
                release = _train_release(shop, job_name, snapshot, month, report_progress)
                reason = release.refusal_reason
                run = replace(run, outcome="refused" if reason else "released", error_message=reason)
        except Exception as error:
            record_failure(shop, job_name, run, error)
            raise
        shop.registry.write_last_run(job_name, run if run.error_message else replace(run, last_success_at=time.time()))
        return release


def record_failure(shop: ShopContext, job_name: str, run: JobRun, error: Exception) -> None:
    message = str(error) if isinstance(error, CobuyError) else repr(error)
    outcome = "waiting" if isinstance(error, InsufficientDataError) else "failed"
    shop.registry.write_last_run(job_name, replace(run, outcome=outcome, error_message=message))


def evaluate_job(
    shop: ShopContext, job_name: str, month: int | None, include_ablations: bool, report_progress: ProgressCallback
) -> pl.DataFrame:
    """Backtest `job_name` without writing a release. Return one row of metrics per method, cobuy's first."""
    job, config = JOBS[job_name], getattr(shop.settings, job_name)
    context = _create_context(shop, month if job.uses_target_month else None, report_progress)
    return job.evaluate(shop.load_snapshot(), config, context, _SubprocessEvaluator(shop), include_ablations)


def _has_valid_result(shop: ShopContext, job_name: str, run: JobRun) -> bool:
    return run.outcome == "refused" or (run.outcome == "released" and _load_live_model(shop, job_name) is not None)


def _train_release(
    shop: ShopContext, job_name: str, snapshot: Snapshot, month: int | None, report_progress: ProgressCallback
) -> ReleaseMetadata:
    if snapshot.watermark is None:
        raise InsufficientDataError("there are no orders yet; load some with `cobuy import`")
    start_time, job = time.monotonic(), JOBS[job_name]
    context = _create_context(shop, month, report_progress)
    # No reference to the previous model outlives this call, because validation loads its own copy.
    model = job.train(
        snapshot,
        getattr(shop.settings, job_name),
        copy.replace(context, previous_model=_load_live_model(shop, job_name)),
    )
    if names := model.find_non_finite():
        result = ValidationResult(f"training gave NaN or infinity in {', '.join(names)}", model.backtest)
    else:
        result = job.validate(model, context, _SubprocessEvaluator(shop))
    duration = round(time.monotonic() - start_time, 1)
    metadata = ReleaseMetadata(context.device, duration, model.notes, result.backtest, result.refusal_reason)
    return shop.registry.add_release(job_name, model, metadata)


def _create_context(shop: ShopContext, month: int | None, report_progress: ProgressCallback) -> JobContext:
    # A job shares its cores with the service, so OpenMP threads must not spin for long. Set before torch is imported.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    from models.common.device import select_device

    return JobContext(select_device(shop.settings.device), month, report_progress=report_progress)


def _load_live_model(shop: ShopContext, job_name: str) -> Model | None:
    """Return None if there is no live release or it is damaged: training replaces it in both cases."""
    with suppress(StateError):
        release = shop.registry.load_live_release(job_name)
        return release.model if release else None
    return None


@dataclass(frozen=True)
class _SubprocessEvaluator:
    """The `RecommenderEvaluator`. Each call runs in a new process, because faiss cannot share one with torch."""

    shop: ShopContext

    def validate_release(self, candidate: Model) -> ValidationResult:
        return self._call_subprocess(_validate_bundles, candidate)

    def run_backtest(self, model: Model, start_time: int) -> pl.DataFrame:
        return self._call_subprocess(_backtest_bundles, model, start_time)

    def _call_subprocess[*Arguments, Result](
        self, function: Callable[[ShopContext, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        with closing(WorkerProcess(ShopContext, self.shop.settings, "backtest")) as worker:
            return worker.call_remote(function, *arguments)


def _validate_bundles(shop: ShopContext, candidate: Model) -> ValidationResult:
    """Compare `candidate` with the live release. Without a live release, it always passes."""
    from index.evaluation.validation import validate_release

    settings, live_model = shop.settings, _load_live_model(shop, "bundles")
    live = Release("live", live_model) if live_model else None
    reason, backtest = validate_release(
        shop.load_snapshot(), Release("candidate", candidate), live, settings.bundles, settings.device
    )
    return ValidationResult(reason if live else None, backtest)


def _backtest_bundles(shop: ShopContext, model: Model, start_time: int) -> pl.DataFrame:
    from index.evaluation.backtest import evaluate_release

    release, config, device = Release("backtest", model), shop.settings.bundles, shop.settings.device
    return evaluate_release(shop.load_snapshot(), release, config, start_time, BACKTEST_CASE_COUNT, device)
