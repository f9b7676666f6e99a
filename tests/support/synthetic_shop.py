"""A synthetic shop with a known structure.

An order has two to four courses of one meal, and sometimes an unrelated drink. Each course has two substitute brands.
"""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from models.bundles.config import BundleConfig
from models.bundles.job import BundleJob
from models.common.job import JobContext
from models.registry.artifact import Release
from streams.common.time import DAY
from streams.schema.record import OrderLine, OrderRecord, OrderVersion
from tests.support import shops

MEAL_COUNT, COURSES, BRANDS = 40, ("main", "side", "sauce", "drink"), ("acme", "bolt")
START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
WATERMARK = int(START_TIME.timestamp() * 1e6) + 60 * DAY
CONFIG = BundleConfig()


def format_item_id(meal, course, brand="acme"):
    return f"{course}-{brand}-{chr(97 + meal // 26)}{chr(97 + meal % 26)}"


def get_meal_suffix(item_id):
    return item_id[-2:]


def build_line(meal, course, brand):
    item_id = format_item_id(meal, course, brand)
    return {
        "item_id": item_id,
        "title": f"{brand} {course} dish{get_meal_suffix(item_id)}",
        "category": course,
        "price": round(0.5 + (7 * meal + 13 * COURSES.index(course) + 5 * BRANDS.index(brand)) % 97 / 10, 2),
        "tags": [brand, f"aisle {meal % 8}"],
        "merchant": f"merchant {meal % 5}",
    }


def generate_orders(order_count, seed=0):
    """Return order events spread evenly over the 60 days before WATERMARK."""
    rng, orders = np.random.default_rng(seed), []
    for index in range(order_count):
        meal, unrelated_meal = rng.integers(MEAL_COUNT, size=2).tolist()
        courses = rng.permutation(COURSES)[: rng.integers(2, 5)].tolist()
        lines = [build_line(meal, course, BRANDS[rng.integers(2)]) for course in courses]
        if unrelated_meal != meal and rng.random() < 0.3:
            lines.append(build_line(unrelated_meal, "drink", "acme"))
        time = START_TIME + timedelta(days=60 * index / order_count)
        orders.append(shops.make_order(str(index), *lines, time=time.isoformat()))
    return orders


@cache
def build_snapshot(order_count=1_600):
    return shops.build_snapshot(generate_orders(order_count))


@cache
def train_release():
    return Release("r1", BundleJob().train(build_snapshot(), CONFIG, JobContext()))


def build_order_lines(baskets, time=WATERMARK):
    """Return the line table of `baskets`, which maps an order id to a list of item ids or of line field dicts."""

    def build_order_line(fields):
        fields = fields if isinstance(fields, dict) else {"item_id": fields}
        price = round(fields["price"] * 10_000) if "price" in fields else None
        return OrderLine(fields["item_id"], 1_000, price, fields.get("title"), fields.get("category"), None, None)

    return shops.to_line_table(
        [
            OrderRecord(
                order_id, OrderVersion(time, False, time, None, None, None, [*map(build_order_line, lines)]), []
            )
            for order_id, lines in baskets.items()
        ]
    )
