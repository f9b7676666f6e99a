"""The most recently received orders, which `GET /v1/status` lists."""

from datetime import datetime

import polars as pl
from msgspec import Struct

from streams.common.time import to_datetime

RECENT_LINE_COUNT = 300
RECENT_ORDER_COUNT = 12


class RecentOrder(Struct):
    order_id: str
    time: datetime
    items: list[str]  # titles, or ids of items without a title


def extract_recent_orders(lines: pl.DataFrame, time_zone: str) -> list[RecentOrder]:
    """Group the last `lines` by order. Return the last order first."""
    orders: dict[str, RecentOrder] = {}
    rows = lines.tail(RECENT_LINE_COUNT)["order_id", "time", "item_id", "title"].iter_rows()
    for order_id, time, item_id, title in rows:
        order = orders.setdefault(order_id, RecentOrder(order_id, to_datetime(time, time_zone), []))
        order.items.append(title or item_id)
    return list(reversed(orders.values()))[:RECENT_ORDER_COUNT]


def merge_recent_orders(newer: list[RecentOrder], older: list[RecentOrder]) -> list[RecentOrder]:
    newer_ids = {order.order_id for order in newer}
    return [*newer, *(order for order in older if order.order_id not in newer_ids)][:RECENT_ORDER_COUNT]
