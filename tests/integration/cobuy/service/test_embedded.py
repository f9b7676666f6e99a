"""The embedded service through releases, crashes and stops."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.counting import compute_expected_counts, generate_events, read_counts
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import corrupt_tables, encode_events, load_local_snapshot, make_order, open_ingest_client


def list_children(service):
    return psutil.Process(service.process.pid).children(recursive=True)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_job_trains_and_releases_change_without_a_dropped_request(tmp_path):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(generate_events(100, day_count=20)), "test")
    stop_event, release_ids = threading.Event(), []
    with start_service(tmp_path) as shop, ThreadPoolExecutor() as pool:

        def request_continuously():
            while not stop_event.wait(0.01):
                release_ids.append(
                    shop.client.post("/v1/bundles", json={"items": ["i1"]}).raise_for_status().json()["release"]
                )

        def wait_for_release(number):
            wait_until(lambda: release_ids and (release_ids[-1] or "").startswith(f"{number}-"))

        requests = pool.submit(request_continuously)
        try:
            wait_for_release(1)
            assert "nothing has changed" in run_cobuy("train", "bundles", data=tmp_path).stdout
            shop.client.post("/v1/orders", json=make_order("new", "i1", "i2", time="2025-01-20"))
            run_cobuy("train", "bundles", data=tmp_path)
            wait_for_release(2)
            run_cobuy("rollback", "bundles", data=tmp_path)
            wait_for_release(1)
        finally:
            stop_event.set()
        requests.result()
        assert [release and release[0] for release, _ in itertools.groupby(release_ids)][-3:] == ["1", "2", "1"]
        assert 'cobuy_release_info{device="cpu",model="bundles",release="1-' in shop.client.get("/metrics").text

        processes = list_children(shop)
        assert shop.stop() == 0
        assert all(map(has_ended, processes))


def test_what_was_acknowledged_survives_the_killing_of_ingest_and_of_the_service(tmp_path):
    events = generate_events(300, day_count=40)
    with start_service(tmp_path, "--roles", "ingest,serve") as shop:
        shop.client.post("/v1/orders", json=events[:100]).raise_for_status()
        (ingest,) = [child for child in list_children(shop) if "ingest" in child.cmdline()]
        ingest.kill()
        assert shop.client.post("/v1/orders", json=events[100:200]).status_code == 503
        assert shop.client.get("/v1/items/i1/bundles").is_success
        wait_until(
            lambda: (
                shop.client.post(
                    "/v1/orders", json=[*events[100:], make_order("k", "kite", "string", time="2025-02-01")]
                ).is_success
            )
        )
        wait_until(
            lambda: (
                [offer["item_id"] for offer in shop.client.get("/v1/items/kite/bundles?limit=1").json()["items"]]
                == ["string"]
            )
        )
        processes = list_children(shop)
        shop.process.kill()
        wait_until(lambda: all(map(has_ended, processes)))
    assert read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts(
        [*events, make_order("k", "kite", "string", time="2025-02-01")]
    )


def test_a_damaged_data_directory_is_refused_with_the_way_to_restore_it(tmp_path):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(generate_events(2_000)), "test")
    corrupt_tables(tmp_path)
    with start_service(tmp_path, "--roles", "ingest", ready=False) as shop:
        assert shop.process.wait(60) == 1
        assert "`cobuy restore` your last backup" in shop.read_log()


def test_a_server_alone_notices_an_import(tmp_path):
    with start_service(tmp_path, "--roles", "serve") as shop:
        assert shop.client.post("/v1/orders", json=make_order("1", "a")).status_code == 503
        with open_ingest_client(tmp_path) as (client, _):
            client.write_orders(encode_events([make_order("1", "kite", "string")]), "test")
        wait_until(lambda: "string" in shop.client.get("/v1/items/kite/bundles").text)


def test_a_backlog_during_lookups_is_skipped_and_then_loaded_from_a_snapshot(tmp_path):
    padding = "x" * 5_000  # so that few orders make a backlog
    orders = [
        make_order(str(n), {"item_id": "kite", "title": "Kite"}, {"item_id": "string", "title": padding})
        for n in range(5_000)
    ]
    with start_service(tmp_path, "--roles", "ingest,serve") as shop:
        for start in range(0, len(orders), 2_500):
            shop.client.get("/v1/items/kite/bundles")
            shop.client.post("/v1/orders", json=orders[start : start + 2_500]).raise_for_status()
        wait_until(lambda: shop.client.get("/v1/items/kite/bundles") and shop.read_log().count("answering from") == 2)
        assert shop.client.get("/v1/items?search=kite").json()[0]["orders"] == len(orders)
