"""Exactly-once pair counts in Quix Streams: `python -m benchmarks.peers.quix_pairs BROKERS TOPIC ORDER_COUNT`.

As in cobuy, each partition stores its own counts, which a reader sums. This avoids a repartition record for each pair.
"""

import json
import sys
import tempfile
import uuid
from collections import Counter
from itertools import combinations
from pathlib import Path

from quixstreams import Application
from quixstreams.checkpointing import Checkpoint
from quixstreams.models import Deserializer
from quixstreams.state.rocksdb import RocksDBOptions
from rocksdict import AccessType, Options, Rdict

from benchmarks.timing import measure_elapsed, read_clocks

MAX_ITEMS = 200


class ConstantKeyDeserializer(Deserializer):
    """Quix scopes state by record key, so a constant key gives each partition a single state."""

    def __call__(self, value, ctx):
        return b"all"


def count_pairs(brokers, topic, order_count, state_directory):
    """Count the pairs of `order_count` orders, and return the times from the first record to the last commit."""
    app = Application(
        brokers,
        consumer_group=f"quix-pairs-{uuid.uuid4().hex}",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        state_dir=state_directory,
        rocksdb_options=RocksDBOptions(write_buffer_size=128 << 20),
        producer_extra_config={"linger.ms": 100, "compression.type": "lz4", "queue.buffering.max.messages": 2_000_000},
        loglevel="WARNING",
    )
    start = times = None
    processed_count = 0

    def add_order(order, state):
        nonlocal start, processed_count
        start = start or read_clocks()
        items = sorted({str(line["item_id"]) for line in order["lines"]})
        if len(items) <= MAX_ITEMS:
            for pair in combinations(items, 2):
                state.set(pair, state.get(pair, 0) + 1)
        processed_count += 1
        if processed_count == order_count:
            app.stop()

    def commit_and_time(checkpoint, commit=Checkpoint.commit, **options):
        nonlocal times
        commit(checkpoint, **options)
        times = measure_elapsed(start)

    Checkpoint.commit = commit_and_time  # Quix has no callback for commits, and shutdown must not be timed
    app.dataframe(app.topic(topic, key_deserializer=ConstantKeyDeserializer())).update(add_order, stateful=True)
    app.run()
    return times


def read_counts(state_directory):
    counts = Counter()
    for current_file in Path(state_directory).rglob("CURRENT"):
        store = Rdict(str(current_file.parent), Options(raw_mode=True), access_type=AccessType.read_only())
        counts.update({pair: int(count) for pair, count in store.items()})
    return counts


def main():
    brokers, topic, order_count = sys.argv[1:]
    with tempfile.TemporaryDirectory() as state_directory:
        times = count_pairs(brokers, topic, int(order_count), state_directory)
        counts = read_counts(state_directory)
    print(json.dumps(times | {"pairs": len(counts), "pair updates": counts.total()}))


if __name__ == "__main__":
    main()
