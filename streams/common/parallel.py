"""A parallel map with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

MAX_THREADS = 4


def map_prefetched[Input, Output](function: Callable[[Input], Output], inputs: Iterable[Input]) -> Iterator[Output]:
    """Yield `function(input)` in order, computing at most one result per thread ahead of the caller.

    This is `Executor.map(buffersize=...)`, which Python 3.12 lacks.
    """
    import polars as pl

    thread_count = min(pl.thread_pool_size(), MAX_THREADS)
    with ThreadPoolExecutor(thread_count) as executor:
        pending: deque[Future[Output]] = deque()
        for argument in inputs:
            pending.append(executor.submit(function, argument))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
