"""Which libraries a process loads when it imports the job list or the modules that GPU benchmarks use."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("models.jobs", {"torch", "faiss", "polars"}),
        ("models.demand.items, models.trends.surges, models.registry.releases", {"torch", "faiss"}),
        ("models.common.job, models.registry.artifact", {"polars", "msgspec"}),
        ("models.trends.network, models.demand.network, models.listings.network", {"polars", "msgspec", "scipy"}),
    ],
)
def test_import_does_not_load_forbidden_libraries(modules, forbidden):
    output = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert forbidden & set(output.split()) == set()
