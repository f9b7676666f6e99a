"""An advisory lease that lets one job run at a time per store. It does not fence: jobs are safe to run twice."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from tenacity import Retrying, retry_if_exception_type, wait_fixed

from streams.common.errors import UnavailableError
from streams.storage.object_store import ObjectStore

EXPIRY_SECONDS = 60  # a lease in S3 expires this long after its last renewal
POLL_INTERVAL_SECONDS = 0.5


@contextmanager
def hold_job_lease(store: ObjectStore, on_wait: Callable[[], None]) -> Iterator[None]:
    """Block until the lease is free, then hold it. Call `on_wait` once if another job holds it."""
    retry_while_held = Retrying(
        retry=retry_if_exception_type(Timeout),
        wait=wait_fixed(POLL_INTERVAL_SECONDS),
        before_sleep=lambda state: on_wait() if state.attempt_number == 1 else None,
    )
    with ExitStack() as stack:
        if store.is_local:
            retry_while_held(stack.enter_context, FileLock(Path(store.location) / "job.lock", blocking=False))
        else:
            retry_while_held(lambda: stack.enter_context(_hold_s3_lease(store)))
        yield


@contextmanager
def _hold_s3_lease(store: ObjectStore) -> Iterator[None]:
    """Create a lease object and renew it on a background thread. Raise `Timeout` if another job holds the lease.

    Lease objects are numbered, so that only one of several jobs that find the last one expired can create the next.
    """
    renewal_times = store.list_objects("leases")
    last_name = max(renewal_times, default="0")
    path = f"leases/{int(last_name) + 1:012}"
    if time.time() - renewal_times.get(last_name, 0) < EXPIRY_SECONDS or not store.put_if_absent(path, b""):
        raise Timeout(path)
    store.delete_objects(f"leases/{name}" for name in renewal_times)
    released = threading.Event()

    def renew_lease() -> None:
        while not released.wait(EXPIRY_SECONDS / 4):
            with suppress(UnavailableError):
                store.put(path, b"")

    renewal_thread = threading.Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        store.delete_objects([path])
