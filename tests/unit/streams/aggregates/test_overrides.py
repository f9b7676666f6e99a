"""Item overrides: their versions and their removal, in an embedded shop and on a simulated compacted topic."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from cobuy.config.settings import load_settings
from cobuy.operations.backup import restore_backup, write_backup
from cobuy.runtime.ingest_ipc import serve_ingest_socket
from cobuy.runtime.shop import ShopContext
from cobuy.service.write_handler import Receipt, _write_items
from cobuy.serving.update_loader import UpdateLoader
from index.recommender import Recommender, build_vector_index
from index.schema import CartRequest
from streams.aggregates.overrides import (
    decode_item_fields,
    decode_topic_records,
    encode_item_updates,
    encode_topic_key,
    merge_overrides,
)
from streams.common.config import AggregationConfig
from streams.common.errors import DataError
from streams.common.limits import MONEY_SCALE
from streams.schema.items import ItemUpdate
from tests.support.imports import run_import, write_file
from tests.support.shops import encode_events, load_local_snapshot, make_order, open_ingest_client

JANUARY, FEBRUARY, MARCH = (f"2026-0{month}-01T00:00:00Z" for month in (1, 2, 3))
UNVERSIONED_OVERRIDES = {b'[1,"item","pot","item_id"]': b'"pot"', b'[1,"item","pot","price"]': b"7.0"}


@pytest.fixture
def client(tmp_path):
    """A shop in which "pot" has sold for 5."""
    with open_ingest_client(tmp_path) as (client, _):
        client.submit_orders(encode_events([make_order("1", "tea", {"item_id": "pot", "price": 5})]), "test")
        yield client


def update_pot(client, **fields):
    (outcome,) = client.write_item_updates([ItemUpdate("pot", **fields)])
    return outcome


def read_price(data_directory):
    return load_local_snapshot(data_directory).catalog.filter(item_id="pot")["price"].item() / MONEY_SCALE


def create_backup(data_directory, path):
    write_backup(ShopContext(load_settings(data=data_directory)), path, pytest.fail)
    return path


def test_unset_restores_the_price_of_the_order_lines_live_and_after_a_restart(client, tmp_path):
    update_pot(client, price=9, title="Teapot")
    settings = load_settings(data=tmp_path)
    with serve_ingest_socket(tmp_path, client.writer):
        loader = UpdateLoader(settings)
        recommender = Recommender(loader.load_snapshot()[0], settings.bundles, None, build_vector_index(None, "cpu"))
        assert update_pot(client, price=None) == "unchanged"
        assert read_price(tmp_path) == 9
        assert update_pot(client, unset=["price"]) == "changed"
        recommender.apply_update(loader.load_batch(100).batch)
    (offer,) = recommender.recommend_items(CartRequest(["tea"])).items
    assert (offer.price, offer.title, read_price(tmp_path)) == (5, "Teapot", 5)


def test_unset_does_not_create_an_item(client, tmp_path):
    assert client.write_item_updates([ItemUpdate("typo", unset=["price"])]) == {"unchanged": 1}
    assert load_local_snapshot(tmp_path).catalog["item_id"].to_list() == ["pot", "tea"]


def test_a_resent_update_does_not_replace_a_newer_one(client, tmp_path):
    assert update_pot(client, price=1, updated_at=JANUARY) == "changed"
    assert update_pot(client, price=1, updated_at=MARCH) == "unchanged"
    assert update_pot(client, price=2, updated_at=FEBRUARY) == "outdated"
    assert update_pot(client, price=3, updated_at=MARCH) == "changed"  # of equal times, the later arrival wins
    assert read_price(tmp_path) == 3
    assert update_pot(client, unset=["price"]) == "changed"
    assert update_pot(client, price=3, updated_at=MARCH) == "outdated"
    assert update_pot(client, price=3, title="Teapot", updated_at=MARCH) == "changed"  # each field has its own time
    assert read_price(tmp_path) == 5


def test_the_receipt_counts_distinct_items_by_outcome(client, tmp_path):
    client.write_item_updates([ItemUpdate(item_id, price=1) for item_id in "ab"])
    body = b"""[{"item_id": "a", "price": 1}, {"item_id": "b", "price": 2, "updated_at": "2026-01-01"},
        {"item_id": "pot", "price": 8}, {"item_id": "pot", "price": 6}]"""
    assert _write_items(client, body) == Receipt(4, [], changed=1, unchanged=1, outdated=1)
    assert read_price(tmp_path) == 6


def test_a_time_without_an_offset_is_in_the_time_zone_of_the_shop(tmp_path):
    with open_ingest_client(tmp_path, AggregationConfig(time_zone="Asia/Tokyo")) as (client, _):
        update_pot(client, price=1, updated_at=MARCH)
        assert update_pot(client, price=2, updated_at="2026-03-01T08:00:00") == "outdated"


def test_a_time_in_the_future_refuses_the_whole_request(client, tmp_path):
    future = (datetime.now(UTC) + timedelta(hours=25)).isoformat()
    with pytest.raises(DataError, match=r"\[1\]\.updated_at: more than a day in the future"):
        client.write_item_updates([ItemUpdate("pot", price=1), ItemUpdate("tea", price=1, updated_at=future)])
    assert read_price(tmp_path) == 5


def test_an_unversioned_value_loses_to_any_update_but_not_to_a_default(client, tmp_path):
    client.writer.order_store.state.write_overrides(UNVERSIONED_OVERRIDES)
    client.write_item_defaults([ItemUpdate("pot", price=1)])
    assert read_price(tmp_path) == 7
    assert update_pot(client, price=2, updated_at="1971-01-01") == "changed"
    assert read_price(tmp_path) == 2


def test_a_removal_survives_defaults_and_the_restore_of_older_backups(client, tmp_path):
    client.writer.order_store.state.write_overrides(UNVERSIONED_OVERRIDES)
    backups = [create_backup(tmp_path, tmp_path / "unversioned.zip")]
    update_pot(client, price=9, updated_at=MARCH)
    backups.append(create_backup(tmp_path, tmp_path / "versioned.zip"))
    update_pot(client, unset=["price"], updated_at=MARCH)
    client.write_item_defaults([ItemUpdate("pot", price=1)])
    backups.append(create_backup(tmp_path, tmp_path / "removed.zip"))
    shop, prices = ShopContext(load_settings(data=tmp_path / "restored")), []
    for index in (0, 1, 2, 1, 0):
        restore_backup(shop, backups[index], pytest.fail)
        prices.append(read_price(tmp_path / "restored"))
    assert prices == [7, 9, 5, 5, 5]


def test_of_two_unversioned_backups_the_first_restored_wins(client, tmp_path):
    client.restore_overrides(UNVERSIONED_OVERRIDES)
    client.restore_overrides({b'[1,"item","pot","price"]': b"8.0"})
    assert read_price(tmp_path) == 7


def test_an_items_file_has_times_and_removals(tmp_path):
    def import_items(text, **options):
        items = write_file(tmp_path, f"sku,price,unset,Updated At\n{text}", "items.csv")
        result = run_import(items=items, data_directory=tmp_path / "shop", time_zone="UTC", **options)
        return result, result.snapshot.catalog["price"].to_list()

    import_items("a,1,,2026-03-01\nb,1,,2026-03-01\nc,1,,\n")
    rows = "a,2,,2026-02-01\nb,,price,2026-04-01\nc,1,,\nd,1,price,\ne,,prise,\nf,1,,2150-01-01\n"
    result, prices = import_items(rows)
    assert prices == [MONEY_SCALE, None, MONEY_SCALE]
    assert result.summary.item_outcome_counts == {"changed": 1, "outdated": 1, "unchanged": 1}
    assert result.reasons[5] == 'unset "price" names price, which the row sets'
    assert "has an entry other than title" in result.reasons[6]
    assert "future" in result.reasons[7]
    assert import_items("a,2,,2026-02-01\n", replace=True)[1][0] == 2 * MONEY_SCALE


@pytest.mark.parametrize("seed", range(20))
def test_the_newest_update_survives_redelivery_in_any_order_and_compaction(seed):
    rng, expected, deliveries = random.Random(seed), {}, []
    for offset in range(30):
        item_id, price = rng.choice(["a", 'b",1,2,3]']), rng.choice([None, 1, 2, 3])
        update = ItemUpdate(item_id, price=price, unset=None if price else ["price"])
        expected[item_id] = price
        deliveries += rng.randint(1, 3) * [encode_item_updates([update], "UTC", 1_000 * (1 + offset // 4), offset)]
    rng.shuffle(deliveries)
    compacted_topic = {encode_topic_key(*pair): pair[1] for overrides in deliveries for pair in overrides.items()}
    merge_overrides(stored := {}, decode_topic_records(compacted_topic))
    assert {item_id: fields["price"] for item_id, fields in decode_item_fields(stored).items()} == expected
