"""Runs a Faust agent inside the test process."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress


@contextmanager
def run_agent(run):
    """Run the coroutine function `run` on a thread, and cancel it on exit. Yield the future of its result."""
    started = Future()

    async def run_until_cancelled():
        started.set_result(asyncio.current_task())
        with suppress(asyncio.CancelledError):
            await run()

    with ThreadPoolExecutor(1) as executor:
        result = executor.submit(asyncio.run, run_until_cancelled())
        task = started.result()
        try:
            yield result
        finally:
            with suppress(RuntimeError):  # the loop is closed if `run` has raised
                task.get_loop().call_soon_threadsafe(task.cancel)
