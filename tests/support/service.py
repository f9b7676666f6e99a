"""Runs cobuy as its users do: as a command, and as a service on loopback."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.broker import find_free_port

COBUY = str(Path(sys.executable).with_name("cobuy"))
TIMEOUT_SECONDS = 180  # only a failing test waits this long


def run_cobuy(*arguments, data=None, env=None, check=True, cwd=None, launcher=()):
    command = [*launcher, COBUY, *map(str, arguments), *(["--data", str(data)] if data else [])]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd)
    assert not check or result.returncode == 0, result.stderr
    return result


def wait_until(predicate, timeout=TIMEOUT_SECONDS):
    """Return the first truthy result of `predicate`. Until `timeout`, a failed assertion or request counts as false."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(AssertionError, httpx.TransportError):
            if result := predicate():
                return result
        time.sleep(0.1)
    result = predicate()
    assert result
    return result


class ServiceProcess:
    def __init__(self, data, *flags, env=None, port=None, launcher=()):
        self.data_directory, self.port = data, port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        arguments = [*launcher, COBUY, "run", "--data", str(data), "--port", str(self.port), *map(str, flags)]
        self.process = subprocess.Popen(
            arguments, env=os.environ | (env or {}), stdout=self._log, stderr=self._log, process_group=0
        )

    def read_log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self.client.get("/readyz").is_success)
        assert self.process.poll() is None, self.read_log()
        return self

    def send_signal(self, number):
        """Send signal `number` to the service and its children."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self):
        self.process.terminate()
        return self.process.wait(TIMEOUT_SECONDS)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        self.client.close()
        self._log.close()


@contextmanager
def start_service(data, *flags, env=None, port=None, ready=True, launcher=()):
    service = ServiceProcess(data, *flags, env=env, port=port, launcher=launcher)
    try:
        yield service.wait_until_ready() if ready else service
    finally:
        print(service.read_log())  # pytest shows it if the test fails
        service.close()
