"""Builds small shops for tests through the real ingest path."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
import polars as pl

from streams.aggregates.lines import LineBatch
from streams.common.config import AggregationConfig
from streams.embedded.writer import LocalWriter
from streams.ingest.client import IngestClient
from streams.ingest.decoder import EventDecoder
from streams.ingest.order_store import open_order_store
from streams.schema.items import ItemUpdate
from streams.schema.record import decode_packed_record, encode_record
from streams.schema.tables import encode_order_events
from streams.snapshot.loader import load_snapshot
from streams.storage.state import get_state_directory, open_state_reader


def make_order(order_id, *items, time="2026-03-01T10:00:00Z", **fields):
    """Return an order event as a dict. Each of `items` is an item id, for one unit, or a dict with a whole line."""
    lines = [item if isinstance(item, dict) else {"item_id": item} for item in items]
    return {"order_id": order_id, "time": time, "lines": lines, **fields}


def encode_events(orders):
    """Return JSON records for a list of event dicts (bytes pass through), or for a table with one row per line."""
    if isinstance(orders, pl.DataFrame):
        return encode_order_events(orders)
    return [event if isinstance(event, bytes) else json.dumps(event).encode() for event in orders]


def to_line_table(records):
    """Return the active lines of a list of OrderRecord."""
    packed_records = [decode_packed_record(encode_record(record)) for record in records]
    return LineBatch.from_records(packed_records, AggregationConfig()).to_table()


@contextmanager
def open_ingest_client(data_directory, config=None):
    """Yield a client that writes to `data_directory`, and its order store. No compaction thread runs."""
    config = config or AggregationConfig()
    with open_order_store(data_directory, config) as order_store:
        writer = LocalWriter(order_store, data_directory)
        yield IngestClient(EventDecoder(config.time_zone), writer, "the file"), order_store


def load_local_snapshot(data_directory, config=None, object_store=None):
    return load_snapshot(open_state_reader(data_directory), object_store, config or AggregationConfig())


def build_snapshot(orders, regions=None, items=None, config=None):
    """Ingest `orders`, a `regions` table and item updates (`items`) into a temporary shop, and return its snapshot."""
    with tempfile.TemporaryDirectory() as directory:
        with open_ingest_client(Path(directory), config) as (client, _):
            assert client.write_orders(encode_events(orders), "test") == []
            if regions is not None:
                client.write_regions(regions)
            if items is not None:
                rows = items.to_dicts() if isinstance(items, pl.DataFrame) else items
                client.write_item_updates(
                    [row if isinstance(row, ItemUpdate) else msgspec.convert(row, ItemUpdate) for row in rows]
                )
        return load_local_snapshot(Path(directory), config)


def corrupt_tables(data_directory):
    """Overwrite some bytes in the middle of each SST file of a closed data directory."""
    paths = list(get_state_directory(data_directory).glob("*.sst"))
    assert paths
    for path in paths:
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(b"damaged!" * 4)
