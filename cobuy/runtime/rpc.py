"""Remote calls on an object in another cobuy process, over a `multiprocessing` connection."""

import logging
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Concatenate

from streams.common.errors import CobuyError, FeedLagError, UnavailableError

log = logging.getLogger(__name__)


class RpcClient[Target]:
    """A thread-safe client of `serve_requests`. It runs one call at a time."""

    def __init__(self, connection: Connection, process_name: str) -> None:
        self._connection, self._process_name = connection, process_name
        self._lock = threading.Lock()

    def call_remote[*Arguments, Result](
        self, function: Callable[[Target, *Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Return `function(target, *arguments)`, evaluated in the other process, or raise its exception."""
        try:
            with self._lock:
                self._connection.send_bytes(pickle.dumps((function, arguments)))
                error, result = self._connection.recv()
        except EOFError, OSError:
            raise UnavailableError(f"the {self._process_name} process has stopped") from None
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self) -> None:
        self._connection.close()


def serve_requests(connection: Connection, target: object) -> None:
    """Run the calls of an `RpcClient` on `target`, until the client disconnects."""
    with connection, suppress(EOFError, OSError):
        while True:
            connection.send(_run_request(target, *connection.recv()))


def _run_request(
    target: object, function: Callable[Concatenate[object, ...], object], arguments: tuple[object, ...]
) -> tuple[Exception | None, object]:
    """Return (exception, result). An unexpected exception may not be picklable, so it is logged and replaced."""
    try:
        return None, function(target, *arguments)
    except (CobuyError, FeedLagError) as error:
        return error, None
    except Exception as error:
        log.exception("a remote call failed")
        return RuntimeError(repr(error)), None
