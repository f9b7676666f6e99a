"""A crash loop, a full disk and a damaged model show in the probes, in `cobuy status` and in metrics."""

import json
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from cobuy.config.settings import load_settings
from cobuy.operations.backup import restore_backup
from cobuy.runtime.health import MIN_FREE_BYTES, read_problems
from cobuy.runtime.shop import ShopContext
from models.registry.artifact import Model
from models.registry.records import ReleaseMetadata
from tests.support.counting import compute_expected_counts, generate_events, read_counts
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import encode_events, make_order, open_ingest_client


def assert_problem_is_reported(service, kind, component, launcher=()):
    response = service.client.get("/readyz")
    assert (response.status_code, response.text) == (503, f"not ready\n{kind} in {component}\n")
    assert [problem["kind"] for problem in service.client.get("/v1/status").json()["problems"]] == [kind]
    assert f'cobuy_health_problems{{kind="{kind}"}} 1.0' in service.client.get("/metrics").text
    assert f"{kind} in {component}" in run_cobuy("status", data=service.data_directory, launcher=launcher).stdout


def test_ingest_crash_loop_is_reported_until_the_service_stops(tmp_path):
    with start_service(tmp_path, "--roles", "ingest") as service:

        def kill_ingest():
            for child in psutil.Process(service.process.pid).children():
                with suppress(psutil.Error):
                    if "ingest" in child.cmdline():
                        child.kill()
            return read_problems(tmp_path)

        wait_until(kill_ingest)
        assert_problem_is_reported(service, "crash_loop", "ingest")
    assert read_problems(tmp_path) == []


def test_full_disk_is_reported_while_lookups_continue_and_ingest_resumes(tmp_path):
    mount = f"mount -t tmpfs -o size={2 * MIN_FREE_BYTES} tmpfs {tmp_path}"
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("needs a Linux mount namespace")
    with start_service(tmp_path, "--roles", "ingest,serve", launcher=on_small_disk) as service:
        in_namespace = ["nsenter", f"--target={service.process.pid}", "--user", "--mount", "--preserve-credentials"]
        service.client.post("/v1/orders", json=make_order("1", "kite", "string")).raise_for_status()
        subprocess.run([*in_namespace, "dd", "if=/dev/zero", f"of={tmp_path}/filler", "bs=1M"], capture_output=True)

        large_order = make_order("2", *(f"item-{number}" for number in range(900)))
        assert service.client.post("/v1/orders", json=large_order).status_code == 503
        assert_problem_is_reported(service, "disk_full", "data directory", in_namespace)
        assert service.client.get("/readyz?only=lookups").is_success
        assert service.client.get("/v1/items/kite/bundles").json()["items"][0]["item_id"] == "string"

        subprocess.run([*in_namespace, "rm", tmp_path / "filler"], check=True)
        wait_until(lambda: service.client.post("/v1/orders", json=large_order).is_success)
        wait_until(lambda: service.client.get("/readyz").is_success)
        wait_until(lambda: service.client.get("/v1/status").json()["orders"] == 2)


def test_damaged_model_shows_in_status_and_backup_keeps_orders_and_earlier_release(tmp_path):
    data_directory, events = tmp_path / "data", generate_events(30, day_count=40)
    shop = ShopContext(load_settings(data=data_directory))
    with open_ingest_client(data_directory) as (client, _):
        client.write_orders(encode_events(events), "test")
    shop.registry.add_release("trends", Model(notes=["earlier"]), ReleaseMetadata("cpu", 1, [], []))
    live = shop.registry.add_release("trends", Model(notes=["live"]), ReleaseMetadata("cpu", 1, [], []))
    next(data_directory.rglob(f"{live.checksum}.zip")).write_bytes(b"damaged")

    jobs = json.loads(run_cobuy("status", "--json", data=data_directory).stdout)["jobs"]
    assert f"trends release {live.id}" in jobs["trends"]["damage"]
    assert jobs["demand"]["damage"] is None
    assert f"trends release {live.id}" in run_cobuy("backup", tmp_path / "backup.zip", data=data_directory).stderr

    restored = ShopContext(load_settings(data=tmp_path / "restored"))
    restore_backup(restored, tmp_path / "backup.zip", pytest.fail)
    assert read_counts(restored.load_snapshot()) == compute_expected_counts(events)
    assert restored.require_release("trends").model.notes == ["earlier"]
