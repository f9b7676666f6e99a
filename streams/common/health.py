"""Conditions that stop a running service from doing its work, as reported by `/readyz`, `cobuy status` and metrics."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

type ProblemKind = Literal["crash_loop", "stuck_partition", "disk_full"]

CRASH_LOOP_FAILURE_COUNT = 3
CRASH_LOOP_WINDOW_SECONDS = 120


@dataclass(frozen=True)
class HealthProblem:
    """A condition that needs an operator."""

    kind: ProblemKind
    component: str  # such as "ingest" or "cobuy.orders partition 3"; public, unlike `detail`
    detail: str


class CrashLoopDetector:
    """Reports `component` while its last `CRASH_LOOP_FAILURE_COUNT` failures are all within the time window."""

    def __init__(self, component: str) -> None:
        self._component = component
        self._failure_times: deque[float] = deque(maxlen=CRASH_LOOP_FAILURE_COUNT)
        self._last_error = ""

    def record_failure(self, error: BaseException) -> None:
        self._last_error = str(error) or repr(error)
        self._failure_times.append(time.monotonic())

    def get_problems(self) -> list[HealthProblem]:
        if len(self._failure_times) < CRASH_LOOP_FAILURE_COUNT:
            return []
        if time.monotonic() - self._failure_times[0] > CRASH_LOOP_WINDOW_SECONDS:
            return []
        return [HealthProblem("crash_loop", self._component, self._last_error)]
