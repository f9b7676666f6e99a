"""Splits a range of rows or walks into blocks, and processes them on `NUMBA_NUM_THREADS` threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba

BLOCK_SIZE = 8192


def split_range(count: int, block_size: int = BLOCK_SIZE) -> list[range]:
    """Split `range(count)` into consecutive blocks of at most `block_size`."""
    return [range(start, min(start + block_size, count)) for start in range(0, count, block_size)]


def process_blocks(
    process_block: Callable[[range], None],
    count: int,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> None:
    """Call `process_block` on each block of `range(count)`, in a thread pool."""
    blocks = split_range(count)
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as executor:  # type: ignore[attr-defined]
        for completed_count, _ in enumerate(executor.map(process_block, blocks), 1):
            report_progress(completed_count / len(blocks))
