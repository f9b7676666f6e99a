import zipfile

import pytest

from cobuy.config.settings import load_settings
from cobuy.operations.backup import restore_backup, write_backup
from cobuy.runtime.shop import ShopContext
from models.registry.artifact import Model
from models.registry.records import ReleaseMetadata
from streams.common.errors import CobuyError
from streams.schema.events import ItemUpdate
from tests.support.counting import compute_expected_counts, generate_events, read_counts
from tests.support.shops import encode_events, open_ingest_client

EVENTS = generate_events(80, day_count=40)


@pytest.fixture
def backup(tmp_path):
    shop = ShopContext(load_settings(data=tmp_path / "shop"))
    shop.registry.add_release("trends", Model(notes=["kept"]), ReleaseMetadata("cpu", 1, [], []))
    with open_ingest_client(tmp_path / "shop") as (client, _):
        client.write_orders(encode_events(EVENTS[:60]), "test")
        client.write_item_updates([ItemUpdate("i1", price=9, available=False)])
        write_backup(shop, tmp_path / "shop.zip", pytest.fail)  # beside the running writer
    return tmp_path / "shop.zip"


def test_a_restore_merges_and_keeps_what_is_newer(backup, tmp_path):
    shop = ShopContext(load_settings(data=tmp_path / "new"))
    with shop.open_ingest_client() as client:
        client.write_orders(encode_events(EVENTS[50:]), "test")
        client.write_item_updates([ItemUpdate("i1", available=True)])
    restore_backup(shop, backup, pytest.fail)
    assert read_counts(shop.load_snapshot()) == compute_expected_counts(EVENTS)
    assert shop.load_snapshot().catalog.filter(item_id="i1").select("price", "available").row(0) == (90_000, True)
    assert shop.require_release("trends").model.notes == ["kept"]
    assert shop.get_secret() == ShopContext(load_settings(data=tmp_path / "shop")).get_secret()


def test_a_truncated_or_newer_backup_is_refused(backup, tmp_path):
    shop = ShopContext(load_settings(data=tmp_path / "new"))
    backup.write_bytes(backup.read_bytes()[:-50])
    with pytest.raises(CobuyError, match="is damaged, or is not a cobuy backup"):
        restore_backup(shop, backup, pytest.fail)
    with zipfile.ZipFile(backup, "w") as archive:
        archive.writestr("format", "2")
    with pytest.raises(CobuyError, match="upgrade cobuy"):
        restore_backup(shop, backup, pytest.fail)


def test_damage_inside_a_compressed_member_is_refused_before_anything_is_written(backup, tmp_path):
    with zipfile.ZipFile(backup) as archive:
        part = archive.getinfo("facts")
    data = bytearray(backup.read_bytes())
    data[part.header_offset + len(part.FileHeader())] = 0xFF  # a kind of deflate block that does not exist
    backup.write_bytes(data)
    with pytest.raises(CobuyError, match="is damaged, or is not a cobuy backup"):
        restore_backup(ShopContext(load_settings(data=tmp_path / "new")), backup, pytest.fail)
    assert not (tmp_path / "new").exists()
