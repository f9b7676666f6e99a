"""Times each job's training from scratch on a shop's orders, on a GPU and on the CPU.

Unlike the other GPU benchmarks, this needs cobuy's storage dependencies. It writes no release.
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from benchmarks import report
from models.bundles.config import BundleConfig
from models.common.device import select_device
from models.common.job import Job, JobContext
from models.demand.config import DemandConfig
from models.jobs import JOBS
from models.trends.config import TrendConfig
from streams.common.config import AggregationConfig
from streams.snapshot.loader import load_snapshot
from streams.snapshot.snapshot import Snapshot
from streams.storage.state import open_state_reader

JOB_CONFIGS = {"bundles": BundleConfig(), "demand": DemandConfig(), "trends": TrendConfig()}


def measure_job(job: Job, snapshot: Snapshot, device: str) -> report.Row:
    """Train once. The time between two progress reports is attributed to the step of the later one."""
    step_seconds = Counter()
    start = last_report = time.perf_counter()

    def record_step(step: str, fraction: float) -> None:
        nonlocal last_report
        previous_report, last_report = last_report, time.perf_counter()
        step_seconds[step] += last_report - previous_report

    model = job.train(snapshot, JOB_CONFIGS[job.name], JobContext(device, report_progress=record_step))
    return {
        "job": job.name,
        "device": device,
        "seconds": time.perf_counter() - start,
        "finite": not model.find_non_finite(),
        "slowest steps": ", ".join(f"{step} {seconds:.1f}" for step, seconds in step_seconds.most_common(4)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="of a shop with the default [rules] settings")
    parser.add_argument("--device", default="cuda", help="the device to compare with the CPU")
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument("--runs", type=int, default=2, help="on each device; the first includes compiling")
    options = parser.parse_args()
    if (state := open_state_reader(options.data_directory)) is None:
        parser.error(f"{options.data_directory} holds no orders")
    devices = dict.fromkeys([select_device(options.device), "cpu"])
    rows = [
        {"run": run} | measure_job(JOBS[name], load_snapshot(state, None, AggregationConfig()), device)
        for name in options.jobs
        for run in range(1, options.runs + 1)
        for device in devices
    ]
    report.print_table("Training from scratch", rows)


if __name__ == "__main__":
    main()
