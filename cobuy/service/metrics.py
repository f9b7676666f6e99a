"""Prometheus metrics that every role exports: health problems, and each job's state as read from the object store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import get_args, override

from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cobuy.serving.release_poller import ReleasePoller
from streams.common.health import HealthProblem, ProblemKind


@dataclass(eq=False)
class HealthCollector(Collector):
    get_problems: Callable[[], list[HealthProblem]]

    @override
    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("cobuy_health_problems", "Conditions that fail /readyz.", labels=["kind"])
        kinds = [problem.kind for problem in self.get_problems()]
        for kind in get_args(ProblemKind.__value__):
            gauge.add_metric([kind], kinds.count(kind))
        yield gauge


@dataclass(eq=False)
class JobCollector(Collector):
    poller: ReleasePoller

    @override
    def collect(self) -> Iterator[GaugeMetricFamily]:
        info = _create_gauge("release_info", "The live release.", "release", "device")
        duration = _create_gauge("job_duration_seconds", "Training time of the live release.")
        quality = _create_gauge("job_quality", "Backtest metrics of the live release.", "figure")
        success = _create_gauge("job_last_success_timestamp_seconds", "The last run that released or had no new input.")
        refused = _create_gauge("release_refused", "1 when the last run's release was refused.")
        failed = _create_gauge("job_failed", "1 when the last run failed.")
        damaged = _create_gauge("release_damaged", "1 when the live release cannot be loaded.")
        for job_name, status in self.poller.statuses.items():
            last_run = self.poller.last_runs[job_name]
            refused.add_metric([job_name], last_run.outcome == "refused")
            failed.add_metric([job_name], last_run.outcome == "failed")
            damaged.add_metric([job_name], status.damage is not None)
            if release := status.release:
                info.add_metric([job_name, release.id, release.device], 1)
                duration.add_metric([job_name], release.seconds)
                success.add_metric([job_name], max(last_run.last_success_at, release.created.timestamp()))
                for metric_name, value in (release.backtest or [{}])[0].items():
                    if isinstance(value, int | float):
                        quality.add_metric([job_name, metric_name], value)
        yield from (info, duration, quality, success, refused, failed, damaged)


def _create_gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cobuy_{name}", description, labels=["model", *labels])
