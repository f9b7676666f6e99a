import pickle

import polars as pl
import pytest

from index.updates import OrderBatcher
from models.bundles.data.baskets import hash_order_ids
from tests.support.synthetic_shop import build_order_lines


@pytest.mark.parametrize("line_count", [1, 3, 100])
def test_each_order_is_complete_in_exactly_one_batch(line_count):
    orders = {str(number): list("abcab"[: number % 6]) for number in range(20)}
    order_ids = dict(zip(hash_order_ids(pl.Series(list(orders))).tolist(), orders, strict=True))
    batcher, received = OrderBatcher(pl.Series(list(orders)), build_order_lines(orders)), []
    while batcher:
        batch = pickle.loads(pickle.dumps(batcher.take_batch(line_count)))
        rows = {key: row for row, key in enumerate(batch.baskets.keys.tolist())}
        for key in batch.order_keys.tolist():
            lines = batch.baskets.slice_orders(rows[key], rows[key] + 1).items if key in rows else ()
            received.append((order_ids[key], sorted(batch.item_ids[line] for line in lines)))
    assert sorted(received) == sorted((order_id, sorted(set(item_ids))) for order_id, item_ids in orders.items())
