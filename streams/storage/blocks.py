"""Blocks: the immutable units in which a shard's lines, totals and graph are stored.

Each table of a shard is the sum of its blocks, which the shard's manifest lists. The tables are `lines`, one for
each name in `TOTALS`, and `graph/MONTH` for each month.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct, field

from streams.aggregates.graph import Graph, sum_graphs
from streams.aggregates.lines import ORDER_COLUMNS, LineBatch, sum_lines
from streams.aggregates.totals import TOTALS, count_totals, sum_totals
from streams.common.config import AggregationConfig
from streams.common.errors import StateError
from streams.schema.tables import LINE_SCHEMA

LINES_TABLE, GRAPH_PREFIX = "lines", "graph/"
_STORED_LINE_COLUMNS = ("sign", *ORDER_COLUMNS, "line", *LINE_SCHEMA)

type BlockContents = pl.DataFrame | Graph


class Block(Struct, frozen=True, array_like=True):
    name: str
    size: int  # bytes


class Manifest(Struct, frozen=True):
    """The blocks that hold one shard's aggregates, up to `offset` in its changelog."""

    config_fingerprint: str = field(name="rules")
    offset: int = 0
    tables: dict[str, list[Block]] = {}
    first_month: int = 0  # the graphs of earlier months have been dropped
    format: Literal[1, 2] = 2


@dataclass(frozen=True)
class StoredBlock:
    """A block that is read on demand, so that a reader's memory does not grow with the size of the shop."""

    block: Block
    read_block: Callable[[str], bytes]

    def read_table(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        return decode_table(self._read_bytes(), columns)

    def read_graph(self) -> Graph:
        return _decode_graph(self._read_bytes())

    def _read_bytes(self) -> bytes:
        data = self.read_block(self.block.name)
        if len(data) != self.block.size:  # a truncated Arrow stream can decode as one with fewer rows
            raise StateError(
                f"snapshot block {self.block.name} is damaged; delete the store's snapshots/ and restart ingest"
            )
        return data


@dataclass(frozen=True)
class StoredShard:
    manifest: Manifest
    read_block: Callable[[str], bytes]  # by name, from RocksDB or the object store

    def get_blocks(self, table: str) -> list[StoredBlock]:
        return [StoredBlock(block, self.read_block) for block in self.manifest.tables.get(table, [])]


def get_graph_tables(tables: dict[str, list[Block]]) -> dict[int, str]:
    """Return the name of each graph table in `tables`, by month."""
    return {int(table.removeprefix(GRAPH_PREFIX)): table for table in tables if table.startswith(GRAPH_PREFIX)}


def build_monthly_graphs(lines: LineBatch, config: AggregationConfig, first_month: int) -> Iterator[tuple[int, Graph]]:
    """Yield each month from `first_month` on that has purchases in `lines`, with their graph."""
    orders, signs, months, quantities = (lines.integers[name] for name in ("order", "sign", "month", "quantity"))
    items, is_included = lines.dictionaries["item_id"].sort_values(), (quantities > 0) & (months >= first_month)
    for month in np.flatnonzero(np.bincount(months[is_included])).tolist():
        rows = np.flatnonzero(is_included & (months == month))
        month_items = items.take_rows(rows).drop_unused_values()
        yield month, Graph.from_lines(orders[rows], month_items, signs[rows], config.max_items)


def aggregate_lines(
    lines: LineBatch, config: AggregationConfig, first_month: int
) -> Iterator[tuple[str, BlockContents]]:
    """Yield the name of each table that the signed `lines` change, with the contents of the block that they add."""
    yield LINES_TABLE, sum_lines([lines.to_table()])
    for name in TOTALS:
        yield name, count_totals(name, lines)
    for month, graph in build_monthly_graphs(lines, config, first_month):
        yield f"{GRAPH_PREFIX}{month}", graph


def merge_blocks(table: str, blocks: Sequence[bytes]) -> BlockContents:
    """Return the sum of some encoded blocks of `table`."""
    if table.startswith(GRAPH_PREFIX):
        return sum_graphs([_decode_graph(block) for block in blocks])
    if table == LINES_TABLE:
        return sum_lines([decode_table(block, _STORED_LINE_COLUMNS) for block in blocks])
    return sum_totals([decode_table(block) for block in blocks])


def encode_block(contents: BlockContents) -> bytes:
    """Encode a table as an Arrow stream, and a graph as a MessagePack pair of streams: its rows and its edges."""
    if isinstance(contents, pl.DataFrame):  # polars opens a stream ten times as fast as an Arrow file
        return contents.write_ipc_stream(None, compression="lz4").getvalue()
    rows = pl.DataFrame({"item_id": contents.items, "end": contents.row_offsets[1:]})
    edges = pl.DataFrame({"neighbour": contents.neighbors, "orders": contents.order_counts, "weight": contents.weights})
    return msgspec.msgpack.encode([encode_block(rows), encode_block(edges)])


def decode_table(block: bytes, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Decompress `columns`, or all columns. A line field that was added after the block was written reads as null."""
    read = pl.read_ipc if block.startswith(b"ARROW1") else pl.read_ipc_stream  # format 1 wrote Arrow files
    if columns is None:
        return read(block)
    try:
        return read(block, columns=list(columns)).select(columns)
    except pl.exceptions.ColumnNotFoundError:
        return pl.concat([read(block), pl.DataFrame(schema=LINE_SCHEMA)], how="diagonal").select(columns)


def _decode_graph(block: bytes) -> Graph:
    rows, edges = map(decode_table, msgspec.msgpack.decode(block, type=list[bytes]))
    row_offsets = np.append(0, rows["end"].to_numpy())
    return Graph(rows["item_id"], row_offsets, *(column.to_numpy() for column in edges.get_columns()))
