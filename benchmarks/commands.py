"""Measure a cobuy command as a subprocess, including its startup."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.service import COBUY

MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def measure_command(*arguments, data_directory=None):
    """Run `cobuy ARGUMENTS` and return a row with its times and peak memory.

    The peak is that of the command's largest process. It is never below the caller's own size, which a child inherits.
    """
    name = " ".join(argument.name if isinstance(argument, Path) else argument for argument in arguments)
    command = [COBUY, *arguments, *(["--data", data_directory] if data_directory else [])]
    with tempfile.NamedTemporaryFile() as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        assert status == 0, f"`cobuy {name}` failed: {Path(log.name).read_text()}"
    return {
        "command": name,
        "seconds": seconds,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak MB": usage.ru_maxrss * MAXRSS_UNIT_BYTES / 2**20,
    }
