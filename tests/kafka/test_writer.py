"""The records that imports, restores and HTTP requests produce."""

from tests.support.shops import encode_events, make_order
from tests.support.topics import TopicReader


def test_an_order_reaches_the_topic_without_personal_data(cluster):
    event = make_order(7, {"item_id": "a", "note": "Ann"}, email="ann@a.org")
    cluster.create_ingest_client().write_orders(encode_events([event]), "test")
    assert TopicReader(cluster.brokers, f"{cluster.prefix}.orders").read_records() == [("7", make_order(7, "a"))]
