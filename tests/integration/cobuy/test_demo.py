import json

from tests.support.broker import find_free_port
from tests.support.service import run_cobuy


def test_demo_loads_trains_replays_and_exits(tmp_path):
    flags = ("--exit", "--max-orders", 2_000, "--port", find_free_port())
    output = run_cobuy("demo", *flags, data=tmp_path, env={"COBUY_DEMAND__NETWORKS": "1"}).stdout

    for heading in ("With embeddings and the ranker", "The greatest expected demand", "Replayed"):
        assert heading in output
    status = json.loads(run_cobuy("status", "--json", data=tmp_path).stdout)
    assert 1_950 <= status["orders"] <= 2_000
    assert all(job["release"] for job in status["jobs"].values())
