"""Running work on the one server that is the leader."""

import asyncio
from collections.abc import Awaitable, Callable

POLL_SECONDS = 0.1  # `is_leader` has no change notification


async def run_while_leader(is_leader: Callable[[], bool], work: Callable[[], Awaitable[None]]) -> None:
    """Start `work()` each time that `is_leader()` becomes true, and cancel it each time that it becomes false.

    Runs until cancelled, or until `work()` raises; that exception propagates unwrapped. One call of `work()` has
    ended before the next begins. If it returns, it is not called again until leadership is lost and regained.
    """
    while True:
        while not is_leader():
            await asyncio.sleep(POLL_SECONDS)
        task = asyncio.ensure_future(work())
        try:
            while is_leader() and not (task.done() and task.exception()):
                await asyncio.sleep(POLL_SECONDS)
        finally:
            task.cancel()
            await asyncio.wait([task])  # unlike `await task`, raises CancelledError only if the caller is cancelled
            if not task.cancelled():
                task.result()
