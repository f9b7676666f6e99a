"""Limits the time that updates and cache refreshes take from lookups, which run on the same thread."""

import asyncio
import time

IDLE_SECONDS = 2  # without a lookup, after which updates run at full speed
REQUEST_GAP_SECONDS = 0.02  # without any request, after which optional work may run
YIELD_FACTOR = 2  # after other work, lookups get this multiple of its duration
TIME_SLICE_SECONDS = 0.0006  # of other work between two lookups
MIN_BATCH_LINE_COUNT, MAX_BATCH_LINE_COUNT = 48, 4_000


class UpdateThrottle:
    """Adapts the size of update batches so that applying one takes about `TIME_SLICE_SECONDS`."""

    def __init__(self) -> None:
        self.last_lookup_time = self.last_request_time = 0.0  # monotonic; a request is any HTTP request
        self._line_count = MIN_BATCH_LINE_COUNT

    @property
    def batch_line_count(self) -> int:
        return MAX_BATCH_LINE_COUNT if self._is_idle() else self._line_count

    def record_batch(self, line_count: int, seconds: float) -> None:
        """Adjust the batch size after `line_count` lines took `seconds`. A partial batch says nothing about it."""
        if line_count >= self._line_count:
            target = int(line_count * min(TIME_SLICE_SECONDS / seconds, 1.5))
            self._line_count = min(max(target, MIN_BATCH_LINE_COUNT), MAX_BATCH_LINE_COUNT)

    async def yield_to_lookups(self, work_seconds: float) -> None:
        await asyncio.sleep(0 if self._is_idle() else YIELD_FACTOR * work_seconds)

    async def wait_for_request_gap(self) -> None:
        while time.monotonic() < max(self.last_lookup_time, self.last_request_time) + REQUEST_GAP_SECONDS:
            await asyncio.sleep(REQUEST_GAP_SECONDS)

    def _is_idle(self) -> bool:
        return time.monotonic() - self.last_lookup_time > IDLE_SECONDS
