"""An update loader on an embedded order store, in this process."""

import pytest

from cobuy.config.settings import load_settings
from cobuy.runtime.ingest_ipc import serve_ingest_socket
from cobuy.serving.update_loader import UpdateLoader
from index.recommender import Recommender, build_vector_index
from index.schema import CartRequest
from streams.schema.events import ItemUpdate
from tests.support.shops import encode_events, make_order, open_ingest_client


@pytest.fixture
def client(tmp_path):
    with open_ingest_client(tmp_path) as (client, _), serve_ingest_socket(tmp_path, client.writer):
        yield client


@pytest.fixture
def settings(tmp_path):
    return load_settings(data=tmp_path)


def test_item_updates_precede_queued_orders_and_no_order_is_lost(client, settings):
    loader = UpdateLoader(settings)
    loader.load_snapshot()
    client.write_orders(encode_events([make_order(str(number), "tea", "pot") for number in range(10)]), "test")
    client.write_item_updates([ItemUpdate("pot", available=False)])
    first, *rest = (loader.load_batch(4) for _ in range(6))
    assert first.batch.updates == [ItemUpdate("pot", available=False)]
    assert [result.batch.item_ids for result in rest] == 5 * [["tea", "pot", "tea", "pot"]]
    assert [result.is_caught_up for result in rest] == [False, False, False, False, True]


def test_overrides_in_the_snapshot_take_precedence_over_later_lines(client, settings):
    client.write_item_updates([ItemUpdate("pot", title="Teapot", price=9)])
    loader = UpdateLoader(settings)
    recommender = Recommender(loader.load_snapshot()[0], settings.bundles, None, build_vector_index(None, "cpu"))
    line = {"item_id": "pot", "title": "Pot", "category": "china", "price": 5}
    client.write_orders(encode_events([make_order("1", "tea", line)]), "test")
    recommender.apply_update(loader.load_batch(100).batch)
    (offer,) = recommender.recommend_items(CartRequest(["tea"])).items
    assert (offer.title, offer.price, offer.category) == ("Teapot", 9, "china")
