"""Runs a service and its HTTP API from start to exit. SIGTERM ends it, and its children, within ten seconds."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn, override

import uvicorn
import uvloop

from cobuy.config.access import validate_access_settings
from cobuy.config.settings import Settings
from cobuy.runtime.logs import configure_logging
from cobuy.service.service import Service
from streams.common.errors import CobuyError, ConfigError

log = logging.getLogger(__name__)

REQUEST_DRAIN_SECONDS = 2
TASK_CANCEL_TIMEOUT_SECONDS = 3
THREAD_COUNT = 64  # nearly all are blocked, on the broker, the object store or a child process
GIL_SWITCH_INTERVAL_SECONDS = 0.0005  # bounds how long a background thread can delay a lookup


def run_server(settings: Settings) -> NoReturn:
    """Run until a signal (exit status 0), or an error that needs an operator (exit status 1)."""
    validate_access_settings(settings)
    listener = _bind_socket(settings)
    configure_logging(settings.log_level)
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    exit_status = uvloop.new_event_loop().run_until_complete(_run_until_stopped(settings, listener))
    sys.stdout.flush()
    os._exit(exit_status)  # threads that are blocked on a broker would delay a normal exit, and hold no unsaved state


async def _run_until_stopped(settings: Settings, listener: socket.socket) -> int:
    loop, stop_event = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(THREAD_COUNT))
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signal_number, stop_event.set)
    service = Service(settings)
    http_server = _create_http_server(service)
    http_task, service_task = asyncio.create_task(http_server.serve([listener])), asyncio.create_task(service.run())
    gc.freeze()  # otherwise each full collection traverses every module while lookups wait
    log.info("running %s at %s", ", ".join(sorted(settings.roles)), settings.url)

    tasks = [http_task, service_task, asyncio.create_task(stop_event.wait())]
    finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    errors = [error for task in finished_tasks if (error := task.exception())]
    for error in errors:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        log.critical("stopping: %s", error, exc_info=None if isinstance(error, CobuyError) else error)
    http_server.should_exit = True
    await asyncio.wait([http_task], timeout=REQUEST_DRAIN_SECONDS + 0.5)
    service_task.cancel()
    await asyncio.gather(service.stop(), asyncio.wait([service_task], timeout=TASK_CANCEL_TIMEOUT_SECONDS))
    return 1 if errors else 0


class _HttpServer(uvicorn.Server):
    @override
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leave signals to `_run_until_stopped`."""
        return nullcontext()


def _create_http_server(service: Service) -> uvicorn.Server:
    from cobuy.http.app import create_app  # imported late, so that the ingest process starts in parallel

    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=REQUEST_DRAIN_SECONDS,
    )
    return _HttpServer(config)


def _bind_socket(settings: Settings) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise ConfigError(f"cannot listen on {settings.url}: {error.strerror}; use another --port") from None
