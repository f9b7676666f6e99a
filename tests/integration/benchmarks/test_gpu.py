import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest

from benchmarks.gpu.networks import TASK_BUILDERS, build_task
from tests.support.devices import TORCH_DEVICES

ALLOWED_DEPENDENCIES = {"torch", "numpy", "numba", "faiss-cpu", "faiss-gpu"}


@pytest.fixture
def minimal_environment(tmp_path, pytestconfig):
    """Environment variables under which cobuy's other dependencies, and PyTorch Geometric, fail to import.

    The numba cache is empty, because a kernel that another test cached may refer to their types.
    """
    requirements = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["dependencies"]
    blocked = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements} - ALLOWED_DEPENDENCIES
    distributions = packages_distributions().items()
    modules = {
        module for module, names in distributions if blocked & {name.lower().replace("_", "-") for name in names}
    }
    assert {"polars", "scipy", "msgspec"} <= modules
    for module in {*filter(str.isidentifier, modules), "torch_geometric"}:
        (tmp_path / f"{module}.py").write_text(f"raise ModuleNotFoundError('{module} is not installed')")
    return os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "numba")}


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_every_check_passes_without_the_other_dependencies(device, minimal_environment, pytestconfig):
    item_count = "1000" if device == "cpu" else "50000"
    command = [sys.executable, "-m", "benchmarks.gpu", "--device", device, "--items", item_count]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, env=minimal_environment, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in result.stdout.splitlines()]
    passed = {row[0] for row in rows if "yes" in row}
    assert passed >= {*TASK_BUILDERS, "cobuy, numba on cpu"}
    assert any(name.endswith(f" on {device}") for name in passed)
    assert "cpu" in passed or "faiss is not installed" in result.stdout
    assert "did not run: torch_geometric is not installed" in result.stdout


@pytest.mark.parametrize("name", TASK_BUILDERS)
def test_a_training_step_reads_nothing_back_from_the_device(name):
    """Tensors on the "meta" device have no values, so a step that would wait for a GPU raises there."""
    task = build_task(name, "meta")
    task.compute_loss(task.batch).backward()
    assert {parameter.grad.device.type for parameter in task.network.parameters()} == {"meta"}
