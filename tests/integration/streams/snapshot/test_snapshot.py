"""Reading a block at a time gives what reading everything at once would."""

import random
import tempfile
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.aggregates.catalog import merge_catalog
from streams.aggregates.currency import get_main_currency, mask_unknown_prices
from streams.aggregates.lines import LINE_COLUMNS
from streams.aggregates.tags import fill_missing_tags
from streams.common.time import SECOND, compute_watermark
from streams.schema.record import SHARD_COUNT, decode_record
from streams.snapshot import line_reader
from streams.snapshot.snapshot import QUARTER_HOUR
from streams.storage.state import open_state_reader
from tests.support.counting import (
    compute_expected_counts,
    generate_events,
    iter_active_orders,
    read_counts,
    shuffle_with_duplicates,
)
from tests.support.shops import (
    encode_events,
    load_local_snapshot,
    make_order,
    open_ingest_client,
    to_line_table,
)

CUTOFF = datetime.fromisoformat("2025-02-10T12:00:00Z")


def generate_varied_events(seed):
    """Add tied times, missing fields, several currencies, and versions that add a line or move in time."""
    rng, events = random.Random(seed), generate_events(70, seed, item_count=12, day_count=70)
    for event in [event for event in events if "region" in event]:
        event["currency"] = rng.choice([None, "EUR", "EUR", "USD"])
        if "updated_at" not in event:
            event["time"] = f"{event['time'][:10]}T00:00:00Z"
        for line in event["lines"]:
            line |= {"price": rng.randrange(4), "title": rng.choice([None, None, f"name {rng.random()}"])}
            line |= {"merchant": rng.choice([None] * 9 + [f"m{rng.random()}"])}
        if rng.random() < 0.3:
            longer = event | {"lines": [*event["lines"], {"item_id": "added", "tags": ["new"]}]}
            moved = event | {"time": "2025-02-20T00:00:00Z"}
            events.append(rng.choice([longer, moved]) | {"updated_at": f"2026-01-01T00:00:00.{len(events):06}Z"})
    return events


def build_fragmented_snapshot(events, seed, directory):
    """Return a snapshot with order versions spread over blocks and the journal, and the lines of the stored records."""
    rng, records = random.Random(seed), encode_events(shuffle_with_duplicates(events, seed))
    with open_ingest_client(Path(directory)) as (client, order_store):
        for first in range(0, len(records), 30):
            order_store.compactor.compact_shards(rng.sample(range(SHARD_COUNT), 8))
            client.write_orders(records[first : first + 30], "test")
    state = open_state_reader(Path(directory))
    stored = [decode_record(record) for shard in range(SHARD_COUNT) for record in state.iter_records(shard)]
    return load_local_snapshot(Path(directory)), to_line_table(stored).sort("time", "order_id", "line")


@settings(max_examples=6)
@given(seed=st.integers(0, 10_000), is_truncated=st.booleans())
def test_lines_catalog_graph_and_totals_match_the_stored_records(seed, is_truncated):
    events = generate_varied_events(seed)
    with tempfile.TemporaryDirectory() as directory, patch.object(line_reader, "SPAN_LINES", 40):
        snapshot, lines = build_fragmented_snapshot(events, seed, directory)
        if is_truncated:
            end = int(CUTOFF.timestamp()) * SECOND
            snapshot, lines = snapshot.truncate_at(end), lines.filter(pl.col("time") < end)
            included_ids = {
                order["order_id"]
                for order, _ in iter_active_orders(events)
                if datetime.fromisoformat(order["time"]) < CUTOFF
            }
            events = [event for event in events if event["order_id"] in included_ids]
        currencies = Counter(lines.filter(line=0)["currency"])
        priced = mask_unknown_prices(lines, get_main_currency(currencies))
        lines = fill_missing_tags(priced).select(LINE_COLUMNS)

        assert dict(snapshot.currencies) == dict(currencies)
        assert snapshot.catalog.equals(fill_missing_tags(merge_catalog([priced], {}).build_catalog()))
        for count in (0, 1, 50, 10_000):
            assert snapshot.line_reader.read_newest(count).equals(lines.tail(count))
        assert snapshot.line_reader.read(["price"], item_id="i1").equals(lines.filter(item_id="i1").select("price"))
        assert snapshot.line_reader.find_line_time(37) == lines["time"][37]
        spans, months = (
            list(snapshot.line_reader.iter_spans(LINE_COLUMNS)),
            snapshot.line_reader.iter_months(LINE_COLUMNS),
        )
        assert len(spans) > 1
        assert pl.concat(spans).equals(lines)
        assert [month.rows() for month in months] == [month.rows() for month in lines.partition_by("month")]
        month_starts = lines.group_by("month").agg(pl.min("time") // QUARTER_HOUR * QUARTER_HOUR)
        assert snapshot.read_month_starts().equals(month_starts.sort("month"))
        assert snapshot.watermark == compute_watermark(lines.unique("order_id")["time"].to_numpy())

        expected = compute_expected_counts(events)
        assert read_counts(snapshot) == expected
        assert snapshot.counts["items"] == lines["item_id"].n_unique()
        edges = [(*pair, orders) for pair, orders in sorted(expected["edges"].items())]
        with patch("streams.aggregates.sliced_graph.MAX_SLICE_EDGES", 100):
            assert pl.concat(snapshot.read_sliced_graph().iter_tables(row_count=7)).rows() == edges


def test_the_watermark_decreases_when_the_newest_orders_are_cancelled(tmp_path):
    times = [CUTOFF + timedelta(hours=hour) for hour in range(400)]
    orders = [make_order(str(time), "a", time=time.isoformat()) for time in times]
    with open_ingest_client(tmp_path) as (client, order_store):
        client.write_orders(encode_events(orders), "test")
        order_store.compactor.compact_shards()
        client.write_orders(encode_events([order | {"status": "cancelled"} for order in orders[150:]]), "test")
    assert load_local_snapshot(tmp_path).watermark == times[149].timestamp() * SECOND
