import subprocess
import sys

from tests.support.broker import ROOT

SCRIPT = """
import importlib, pkgutil, sys

sys.modules.update(dict.fromkeys(["polars", "msgspec", "rocksdict"]))  # None makes an import fail
import streams.aggregates.sliced_graph, streams.common

for module in pkgutil.iter_modules(streams.common.__path__, "streams.common."):
    print(importlib.import_module(module.name).__name__)
"""


def test_common_and_graph_modules_import_with_only_numpy_and_numba():
    assert "streams.common.encoding" in subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, text=True)
