"""Wall-clock and CPU timing. Needs only the standard library."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

type Times = dict[str, float]  # by clock: "seconds" and "CPU seconds"


def read_clocks() -> Times:
    """Read both clocks. Other processes disturb CPU time far less than wall-clock time."""
    return {"seconds": time.perf_counter(), "CPU seconds": time.process_time()}


def measure_elapsed(start: Times) -> Times:
    """Return the time on each clock since `start`, a result of `read_clocks`."""
    return {clock: now - start[clock] for clock, now in read_clocks().items()}


@contextmanager
def measure_time() -> Iterator[Times]:
    """Yield a dictionary that receives the elapsed times when the block exits."""
    times: Times = {}
    start = read_clocks()
    yield times
    times |= measure_elapsed(start)
