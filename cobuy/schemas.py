"""The JSON Schema of each public Kafka topic. `python -m cobuy.schemas OUTPUT_DIRECTORY` writes them as files."""

import sys
from pathlib import Path
from typing import Any

import msgspec

from cobuy.alerts.alert import Alert
from index.schema import CartReply, CartRequest
from streams.schema.events import DeadLetter, ItemUpdate, OrderEvent


class Problem(msgspec.Struct):
    """The response to a rejected request."""

    detail: str


class Demand(msgspec.Struct):
    """The forecast units for one month, region and category, with an 80% interval from `low` to `high`."""

    month: str
    region: str
    category: str
    units: float
    low: float
    high: float
    release: str


def build_topic_schemas() -> dict[str, dict[str, Any]]:
    build_schema = msgspec.json.schema
    (reply, problem), definitions = msgspec.json.schema_components([CartReply, Problem])
    schemas = {
        "orders": build_schema(OrderEvent),
        "items": build_schema(ItemUpdate),
        "carts": build_schema(CartRequest),
        "cart-bundles": {"anyOf": [reply, problem], "$defs": definitions},
        "bundles": build_schema(CartReply),
        "trend-alerts": build_schema(Alert),
        "demand": build_schema(Demand),
        "dead-letters": build_schema(DeadLetter),
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {topic: {"$schema": dialect, "title": f"cobuy.{topic}", **body} for topic, body in schemas.items()}


if __name__ == "__main__":
    for topic, document in build_topic_schemas().items():
        Path(sys.argv[1], f"{topic}.json").write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
