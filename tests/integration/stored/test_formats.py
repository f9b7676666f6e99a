"""Data directories and backups that earlier versions wrote open completely.

Add an archive for each new format; never remake one.
`python -m tests.integration.stored.test_formats` makes the current format's, from generated orders.
"""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from cobuy.config.settings import load_settings
from cobuy.operations.backup import restore_backup
from cobuy.operations.lookup import load_recommender
from cobuy.runtime.shop import ShopContext
from index.schema import CartRequest
from streams.schema.items import ItemUpdate
from streams.schema.record import SHARD_COUNT
from streams.snapshot.published import publish_shard
from streams.storage.database import FORMAT_VERSION
from streams.storage.object_store import ObjectStore
from tests.support.counting import compute_expected_counts, generate_corrections, generate_events, read_counts
from tests.support.service import run_cobuy
from tests.support.shops import encode_events, load_local_snapshot, make_order, open_ingest_client

ARCHIVE_DIRECTORY = Path(__file__).parent


@pytest.fixture(params=sorted(ARCHIVE_DIRECTORY.glob("format-*.tar.xz")), ids=lambda path: path.name)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def assert_complete(shop, events):
    assert read_counts(shop.load_snapshot()) == compute_expected_counts(events)
    assert len(shop.require_release("demand").model.tables["demand"]) == 10
    assert len(shop.require_release("trends").model.tables["trends"]) == 12
    reply = load_recommender(shop).recommend_items(CartRequest(["i1"]))
    assert reply.release.startswith("1-")
    assert len(reply.items) == 10
    assert "i0" not in [offer.item_id for offer in reply.items]


def test_a_data_directory_opens_and_takes_changes_to_the_old_orders(stored):
    shop, events = ShopContext(load_settings(data=stored / "data")), json.loads((stored / "events.json").read_text())
    assert_complete(shop, events)
    changed = [make_order(f"o{n}", "i1", "i2", time="2025-03-01T00:00:00", updated_at="2026-01-01") for n in range(20)]
    with shop.open_ingest_client() as client:
        client.write_orders(encode_events(events + changed), "test")
    assert_complete(shop, events + changed)


def test_snapshots_in_a_store_open(stored):
    with open_ingest_client(stored / "data") as (_, order_store):
        order_store.compactor.compact_shards()  # adds to the old blocks, and leaves them as they are
        store = ObjectStore(str(stored / "store"))
        for shard in range(SHARD_COUNT):
            publish_shard(
                store,
                shard,
                order_store.state.open_shard(shard, order_store.state.read_manifest(shard, order_store.config)),
            )
    events = json.loads((stored / "events.json").read_text())
    assert read_counts(load_local_snapshot(stored / "elsewhere", object_store=store)) == compute_expected_counts(events)


def test_a_backup_restores(stored):
    shop = ShopContext(load_settings(data=stored / "restored"))
    restore_backup(shop, stored / "backup.zip", pytest.fail)
    assert_complete(shop, json.loads((stored / "events.json").read_text()))


def create_archive():
    events = generate_events(150, day_count=170)
    events[100:100] = generate_corrections(events[:50])  # records with a history, in blocks
    events += generate_corrections(events[-30:])  # and in the journal
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "events.json").write_text(json.dumps(events))
        with open_ingest_client(directory / "data") as (client, order_store):
            client.write_orders(encode_events(events[:150]), "test")
            order_store.compactor.compact_shards()
            client.write_orders(encode_events(events[150:]), "test")  # these stay in the journal
            client.write_item_updates([ItemUpdate("i0", available=False)])
        run_cobuy("train", data=directory / "data")
        run_cobuy("backup", directory / "backup.zip", data=directory / "data")
        for log in (directory / "data" / "state").glob("LOG*"):
            log.unlink()
        shutil.make_archive(str(ARCHIVE_DIRECTORY / f"format-{FORMAT_VERSION}"), "xztar", directory)


if __name__ == "__main__":
    create_archive()
