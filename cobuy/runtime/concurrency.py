"""Waiting, retrying and CPU budgeting on the event loop."""

import asyncio
import logging
from collections.abc import Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from streams.common.errors import UnavailableError

log = logging.getLogger(__name__)


class Notifier:
    """A condition variable without a lock, for tasks on one event loop."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify_all(self) -> None:
        """Make every waiting task evaluate its predicate again."""
        self._event.set()
        self._event.clear()

    async def wait_for_notification(self) -> None:
        await self._event.wait()

    async def wait_until(self, predicate: Callable[[], object]) -> None:
        while not predicate():
            await self._event.wait()


class TimeBudget:
    """A token bucket that limits work to `fraction` of elapsed time, with bursts of up to `burst_seconds`."""

    def __init__(self, fraction: float, burst_seconds: float) -> None:
        self._fraction, self._burst_period = fraction, burst_seconds / fraction
        self._refill_time = 0.0  # when the bucket will be full again

    def get_delay(self, now: float) -> float:
        """Return the seconds until work may run, which is 0 if it may run at time `now`."""
        return max(0, self._refill_time - self._burst_period - now)

    def record_work(self, seconds: float, now: float) -> None:
        self._refill_time = max(self._refill_time, now) + seconds / self._fraction


async def retry_while_unavailable[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Call the blocking `function` on a thread, once a second until it does not raise `UnavailableError`."""
    retrying = AsyncRetrying(retry=retry_if_exception_type(UnavailableError), wait=wait_fixed(1), after=_log_failure)
    return await retrying(asyncio.to_thread, function, *arguments)


def _log_failure(state: RetryCallState) -> None:
    log.warning("%s; retrying", state.outcome and state.outcome.exception())
