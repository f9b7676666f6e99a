"""Compacts each shard's journal into blocks, and merges small blocks into large ones, off the commit path.

Readers sum the blocks and the journal, so compaction changes the cost of a read and never its result.
"""

import sys
import threading
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import msgspec

from streams.aggregates.graph import Graph
from streams.aggregates.lines import LineBatch, create_sample_lines
from streams.aggregates.totals import compute_totals_watermark
from streams.common.config import AggregationConfig
from streams.common.time import get_month
from streams.ingest.metrics import IngestMetrics
from streams.schema.record import SHARD_COUNT, decode_packed_record
from streams.storage.blocks import (
    LINES_TABLE,
    Block,
    BlockContents,
    Manifest,
    aggregate_lines,
    decode_table,
    encode_block,
    get_graph_tables,
    merge_blocks,
)
from streams.storage.state import (
    BLOCK,
    JOURNAL,
    MANIFEST,
    RECORD,
    StateStore,
    decode_journal_pages,
    get_shard_prefixes,
    make_journal_key,
    make_shard_key,
)

TRIGGER_BYTES, TRIGGER_SECONDS = 3 << 20, 30  # a shard's journal is compacted when it is this large or this old
IDLE_TRIGGER_BYTES, IDLE_SECONDS = 128 << 10, 0.5  # or this large, after this long without a commit
STEP_BYTES = 6 << 20  # journal bytes per step, which bounds memory
THREAD_COUNT = 2  # a step holds the GIL for about half of its time, so more threads would only wait
MAX_BACKLOG_BYTES = 96 << 20
FAN_IN, BACKLOG_FAN_IN = 3, 8  # similar blocks per merge; under a backlog, saving time matters more than space
MAX_UNMERGED_BLOCKS = 24
FULL_BLOCK_BYTES = 48 << 20  # a block this large is never merged again
FULL_LOG_BLOCK_BYTES = 2 << 20  # the same for the `lines` and `time` tables, which merging barely shrinks
REBUILD_BATCH_RECORDS = 10_000


class Compactor:
    def __init__(self, state: StateStore, config: AggregationConfig, metrics: IngestMetrics) -> None:
        """Load the journal backlog, and rebuild the shards whose blocks were built with another `config`."""
        self._state, self._config, self._metrics = state, config, metrics
        self._locks = [threading.Lock() for _ in range(SHARD_COUNT)]  # held while the shard's blocks change
        self.heartbeat = float("inf")  # monotonic time of the last iteration of `run_compaction_loop`
        self.offsets = [0] * SHARD_COUNT  # the end of each shard's journal
        # Two counters instead of their difference, so that each has only one writer at a time.
        self._written_bytes, self._compacted_bytes = [0] * SHARD_COUNT, [0] * SHARD_COUNT
        self._compaction_times, self._commit_time = [time.monotonic()] * SHARD_COUNT, time.monotonic()
        for shard in range(SHARD_COUNT):
            manifest = state.read_manifest(shard, config)
            self.offsets[shard] = manifest.offset
            for offset, page in state.iter_journal(shard, manifest.offset):
                self.register_page(shard, offset, len(page))
            if manifest.config_fingerprint != config.fingerprint or self._lacks_window_graphs(shard, manifest):
                self._rebuild_shard(shard)

    @property
    def backlog_bytes(self) -> int:
        """The size of all journal pages that are not compacted yet."""
        return sum(self._written_bytes) - sum(self._compacted_bytes)

    def register_page(self, shard: int, offset: int, byte_count: int) -> None:
        """Account for a committed journal page that ends at `offset`."""
        self.offsets[shard] = offset
        self._written_bytes[shard] += byte_count
        self._commit_time = time.monotonic()

    def run_compaction_loop(self, stop: threading.Event) -> None:
        """Compact journals as they become due, until `stop` is set."""
        # A step makes hundreds of short calls that release the GIL. By default each would wait 5 ms to reacquire it.
        sys.setswitchinterval(0.0002)
        list(aggregate_lines(create_sample_lines(), self._config, 0))  # loads the numba kernels during startup
        while not stop.is_set():
            self.heartbeat = time.monotonic()
            if not self._compact_due_shard():
                stop.wait(0.05)

    def apply_backpressure(self) -> None:
        """Compact on the calling thread until the backlog, which readers must aggregate, is at most its limit."""
        while self.backlog_bytes > MAX_BACKLOG_BYTES and self._compact_due_shard():
            pass

    def compact_shards(self, shards: Iterable[int] = range(SHARD_COUNT)) -> None:
        """Compact all pages that have been committed to `shards` so far."""

        def compact_shard(shard: int) -> None:
            target_offset = self.offsets[shard]
            while self._state.read_manifest(shard, self._config).offset < target_offset and self._run_step(shard):
                pass

        with ThreadPoolExecutor(THREAD_COUNT) as executor:
            list(executor.map(compact_shard, shards))

    def drop_shard(self, shard: int) -> None:
        """Delete all local state of a shard that another worker now owns."""
        with self._locks[shard]:
            self._state.database.write(delete_prefixes=get_shard_prefixes(shard, RECORD, MANIFEST, JOURNAL, BLOCK))
            self.offsets[shard], self._compacted_bytes[shard] = 0, self._written_bytes[shard]

    def _compact_due_shard(self) -> bool:
        """Run one step on the largest journal that is due. Return False if none is."""
        now = time.monotonic()
        trigger_bytes = IDLE_TRIGGER_BYTES if now - self._commit_time >= IDLE_SECONDS else TRIGGER_BYTES
        backlogs = {
            shard: backlog
            for shard in range(SHARD_COUNT)
            if (backlog := self._written_bytes[shard] - self._compacted_bytes[shard]) > 0
            and (backlog >= trigger_bytes or now - self._compaction_times[shard] >= TRIGGER_SECONDS)
            and not self._locks[shard].locked()
        }
        return bool(backlogs) and self._run_step(max(backlogs, key=backlogs.__getitem__))

    def _run_step(self, shard: int) -> bool:
        """Compact about STEP_BYTES of the shard's journal. Return False if the journal is empty."""
        with self._locks[shard]:
            manifest, pages, byte_count = self._state.read_manifest(shard, self._config), {}, 0
            for offset, page in self._state.iter_journal(shard, manifest.offset):
                pages[offset] = page
                if (byte_count := byte_count + len(page)) >= STEP_BYTES:
                    break
            if not pages:
                return False
            edit = _ManifestEdit(self._state, shard, manifest, self._config)
            fan_in = BACKLOG_FAN_IN if byte_count >= TRIGGER_BYTES else FAN_IN
            edit.add_lines(decode_journal_pages(pages.values(), self._config), fan_in)
            edit.commit(max(pages), compacted_offsets=pages)
            self._compacted_bytes[shard] += byte_count
            self._compaction_times[shard] = time.monotonic()
        self._metrics.edge_updates.inc(edit.edge_update_count)
        return True

    def _lacks_window_graphs(self, shard: int, manifest: Manifest) -> bool:
        """Return whether graphs of the current window were dropped, because of misdated orders or a shorter window."""
        if not manifest.first_month:
            return False
        time_blocks = [self._state.read_block(shard, block.name) for block in manifest.tables["time"]]
        return manifest.first_month > _compute_first_window_month(time_blocks, self._config)

    def _rebuild_shard(self, shard: int) -> None:
        """Rebuild the shard's blocks from its records.

        Until the final write, the manifest has a fingerprint that matches no config, so a crash restarts the rebuild.
        """
        placeholder = msgspec.json.encode(Manifest("rebuilding", self.offsets[shard]))
        self._state.database.write(
            {make_shard_key(MANIFEST, shard): placeholder}, delete_prefixes=get_shard_prefixes(shard, JOURNAL, BLOCK)
        )
        edit = _ManifestEdit(self._state, shard, Manifest(self._config.fingerprint), self._config)
        for records in batched(map(decode_packed_record, self._state.iter_records(shard)), REBUILD_BATCH_RECORDS):
            edit.add_lines(LineBatch.from_records(records, self._config), BACKLOG_FAN_IN)
        edit.commit(self.offsets[shard])
        self._compacted_bytes[shard] = self._written_bytes[shard]


class _ManifestEdit:
    """Collects changes to one shard's blocks for a single atomic write."""

    def __init__(self, state: StateStore, shard: int, manifest: Manifest, config: AggregationConfig) -> None:
        self._state, self._shard, self._config = state, shard, config
        self._tables = {table: list(blocks) for table, blocks in manifest.tables.items()}
        self._first_month = manifest.first_month
        self._block_changes: dict[str, bytes | None] = {}  # by block name; None deletes the block
        self.edge_update_count = 0

    def add_lines(self, lines: LineBatch, fan_in: int) -> None:
        """Append a block to each table that the signed `lines` change, and merge blocks where `fan_in` allows."""
        previous_table_count = len(self._tables)
        for table, contents in aggregate_lines(lines, self._config, self._first_month):
            if isinstance(contents, Graph):
                self.edge_update_count += int(abs(contents.order_counts).sum())
            blocks = self._tables.setdefault(table, [])
            blocks.append(self._create_block(contents))
            full_bytes = FULL_LOG_BLOCK_BYTES if table in (LINES_TABLE, "time") else FULL_BLOCK_BYTES
            if inputs := _select_merge_inputs(blocks, full_bytes, fan_in):
                merged = self._create_block(merge_blocks(table, [self._read_block(block) for block in inputs]))
                self._delete_blocks(inputs)
                blocks[-len(inputs) :] = [merged]
        if len(self._tables) > max(previous_table_count, self._config.window_months):
            self._drop_expired_graphs()

    def commit(self, offset: int, compacted_offsets: Iterable[int] = ()) -> None:
        """Write the blocks and a manifest at `offset`, and delete the journal pages at `compacted_offsets`."""
        manifest = Manifest(self._config.fingerprint, offset, self._tables, self._first_month)
        blocks = {make_shard_key(BLOCK, self._shard, name.encode()): data for name, data in self._block_changes.items()}
        blocks.update(dict.fromkeys(make_journal_key(self._shard, page_offset) for page_offset in compacted_offsets))
        self._state.database.write({make_shard_key(MANIFEST, self._shard): msgspec.json.encode(manifest)}, blocks)

    def _drop_expired_graphs(self) -> None:
        """Drop the graphs before the window. One more month is kept: this shard's watermark may lead the shop's."""
        first_month = _compute_first_window_month(map(self._read_block, self._tables["time"]), self._config)
        for month, table in get_graph_tables(self._tables).items():
            if month < first_month - 1:
                self._delete_blocks(self._tables.pop(table))
                self._first_month = max(self._first_month, month + 1)

    def _create_block(self, contents: BlockContents) -> Block:
        name, data = uuid.uuid4().hex, encode_block(contents)
        self._block_changes[name] = data
        return Block(name, len(data))

    def _delete_blocks(self, blocks: list[Block]) -> None:
        self._block_changes.update(dict.fromkeys(block.name for block in blocks))

    def _read_block(self, block: Block) -> bytes:
        return self._block_changes.get(block.name) or self._state.read_block(self._shard, block.name)


def _compute_first_window_month(time_blocks: Iterable[bytes], config: AggregationConfig) -> int:
    watermark = compute_totals_watermark([decode_table(block) for block in time_blocks])
    return config.get_first_window_month(0 if watermark is None else get_month(watermark, config.time_zone))


def _select_merge_inputs(blocks: list[Block], full_bytes: int, fan_in: int) -> list[Block]:
    """Return the longest suffix of `blocks` that totals `fan_in` times its oldest block, and has no full block.

    This is size-tiered merging: each byte is rewritten O(log n) times.
    """
    newer_bytes, start = 0, len(blocks)
    for index in reversed(range(len(blocks))):
        if blocks[index].size >= full_bytes:
            break
        if newer_bytes >= (fan_in - 1) * blocks[index].size or len(blocks) - index > MAX_UNMERGED_BLOCKS:
            start = index
        newer_bytes += blocks[index].size
    return blocks[start:]
