"""Child processes that each hold one object and never outlive their parent.

They keep torch and faiss in separate processes, and keep work that holds the GIL away from lookups. Unlike
`multiprocessing`, they need no resource tracker process and do not import the caller's `__main__` module.
"""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import override

from cobuy.config.settings import Settings
from cobuy.runtime.logs import configure_logging
from cobuy.runtime.rpc import RpcClient, serve_requests

# Niceness, relative to the parent: of work that lookups depend on, of other work, and of training.
FOREGROUND_NICENESS, BACKGROUND_NICENESS, IDLE_NICENESS = 5, 10, 19


class WorkerProcess[Target](RpcClient[Target]):
    """A process that holds `create_target(settings)`. `name` appears in its command line and in errors."""

    def __init__(
        self, create_target: Callable[[Settings], Target], settings: Settings, name: str, niceness: int = 0
    ) -> None:
        parent_end, child_end = Pipe()
        with child_end:
            command = [sys.executable, "-P", "-m", __name__, name, str(child_end.fileno())]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[child_end.fileno()])
        lower_priority(self.process.pid, niceness)
        parent_end.send((create_target, settings))
        super().__init__(parent_end, name)

    async def call_async[*Arguments, Result](
        self, function: Callable[[Target, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        return await asyncio.to_thread(lambda: self.call_remote(function, *arguments))

    @override
    def close(self) -> None:
        """Kill the process. A call in progress raises `UnavailableError`."""
        self.process.kill()
        self.process.wait()

    async def aclose(self) -> None:
        """Kill the process without blocking the event loop while it releases its memory."""
        self.process.kill()
        await asyncio.to_thread(self.close)


class OnDemandWorker[Target]:
    """A `WorkerProcess` for stateless calls. It starts at the first call, and again after it has died."""

    def __init__(
        self, create_target: Callable[[Settings], Target], settings: Settings, name: str, niceness: int
    ) -> None:
        self._start_worker = partial(WorkerProcess, create_target, settings, name, niceness)
        self._worker: WorkerProcess[Target] | None = None

    async def call_async[*Arguments, Result](
        self, function: Callable[[Target, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if self._worker is None or self._worker.process.poll() is not None:
            self._worker = self._start_worker()
        return await self._worker.call_async(function, *arguments)

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def lower_priority(pid: int, niceness: int) -> None:
    """Add `niceness` to process `pid`. On Linux this affects only the threads that the process starts afterwards."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, os.nice(0) + niceness)
        if niceness and sys.platform == "linux":
            policy = os.SCHED_IDLE if niceness == IDLE_NICENESS else os.SCHED_BATCH  # neither preempts on wake-up
            os.sched_setscheduler(pid, policy, os.sched_param(0))


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent never writes, so this returns when it exits
    os._exit(1)


def main() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):  # sent to the whole group; the parent coordinates shutdown
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[2]))
    create_target, settings = connection.recv()
    configure_logging(settings.log_level)
    serve_requests(connection, create_target(settings))


if __name__ == "__main__":
    main()
