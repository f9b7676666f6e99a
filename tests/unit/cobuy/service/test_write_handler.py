"""The replies to posted orders."""

import json

import msgspec

from cobuy.service.write_handler import _write_orders
from tests.support.shops import load_local_snapshot, make_order, open_ingest_client


def post_orders(client, body):
    return msgspec.to_builtins(_write_orders(client, json.dumps(body).encode(), "test"))


def test_a_reply_counts_each_outcome(tmp_path):
    orders = [make_order(order_id, "a") for order_id in "12345"]
    changes = [make_order("1", "b", "c"), orders[1] | {"status": "refunded"}, orders[2] | {"test": True}]
    with open_ingest_client(tmp_path) as (client, _):
        post_orders(client, orders)
        reply = post_orders(client, [*changes, orders[0], orders[3], orders[4], make_order("6", "a")])
    assert reply == {"accepted": 7, "rejected": [], "new": 1, "changed": 3, "unchanged": 2, "outdated": 1}
    assert set(load_local_snapshot(tmp_path).lines["order_id"]) == set("1456")


def test_a_batch_is_accepted_unless_all_of_the_calls_are_rejected(tmp_path):
    def make_call(order_id, timestamp):
        properties = {"order_id": order_id, "products": [{"product_id": "a"}]}
        return {"type": "track", "event": "Order Completed", "timestamp": timestamp, "properties": properties}

    valid, future = make_call("1", "2026-03-01T10:00:00Z"), make_call("2", "2162-03-01T10:00:00Z")
    with open_ingest_client(tmp_path) as (client, _):
        partial, rejected = (post_orders(client, {"batch": calls}) for calls in ([future, valid], [future, future]))
    assert (partial["accepted"], partial["new"], len(partial["rejected"])) == (1, 1, 1)
    assert (rejected["accepted"], rejected["detail"]) == (0, "time: more than a day in the future")
