import json
import subprocess

from streams.storage.state import get_state_directory
from tests.support.counting import compute_expected_counts, generate_events, read_counts
from tests.support.service import COBUY, run_cobuy, wait_until
from tests.support.shops import load_local_snapshot


def test_an_import_that_is_killed_then_run_twice_counts_each_order_once(tmp_path):
    events, file, data = generate_events(25_000, day_count=40), tmp_path / "orders.jsonl", tmp_path / "shop"
    file.write_text("\n".join(map(json.dumps, events)))
    with subprocess.Popen([COBUY, "import", file, "--data", data], stdout=subprocess.DEVNULL) as first:
        wait_until(lambda: any(log.stat().st_size > 10_000 for log in get_state_directory(data).glob("*.log")))
        first.kill()
    assert first.returncode < 0
    for _ in range(2):
        run_cobuy("import", file, data=data)
    assert read_counts(load_local_snapshot(data)) == compute_expected_counts(events)
