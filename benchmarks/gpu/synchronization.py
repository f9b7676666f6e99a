"""Timing of asynchronous GPU work."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


def time_call(function: Callable[[], object], device: str) -> float:
    """Return the seconds until `function` and the work that it queued on `device` have finished."""
    backend = torch.get_device_module(device)
    backend.synchronize(device)
    start = time.perf_counter()
    function()
    backend.synchronize(device)
    return time.perf_counter() - start


@contextmanager
def forbid_host_sync(device: str) -> Iterator[None]:
    """Make torch raise on any call that waits for the GPU."""
    set_mode = (lambda mode: None) if device == "cpu" else torch.cuda.set_sync_debug_mode
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")
