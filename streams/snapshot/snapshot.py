"""The shop's orders and catalog at one point in time. Each table is read and summed on first use."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from itertools import chain
from typing import Self

import msgspec
import numpy as np
import polars as pl

from streams.aggregates.catalog import CATALOG_LINE_COLUMNS, CatalogMerger, merge_catalog
from streams.aggregates.graph import Graph, sum_graphs
from streams.aggregates.lines import LINE_COLUMNS, LineBatch
from streams.aggregates.overrides import CatalogOverrides, decode_regions
from streams.aggregates.sliced_graph import SlicedGraph
from streams.aggregates.tags import fill_missing_tags
from streams.aggregates.totals import TOTALS, compute_totals_watermark, count_totals, sum_totals
from streams.common.arrays import ensure_capacity
from streams.common.config import AggregationConfig
from streams.common.encoding import IdEncoder
from streams.common.limits import QUANTITY_SCALE
from streams.common.parallel import map_prefetched
from streams.common.time import SECOND, WATERMARK_ORDER_COUNT, get_max_event_time, get_month, get_month_column
from streams.snapshot.line_reader import MAX_TIME, MIN_TIME, OrderLineReader
from streams.storage.blocks import StoredShard, build_monthly_graphs, get_graph_tables

QUARTER_HOUR = 900 * SECOND  # midnight in every time zone is a multiple of this


@dataclass(frozen=True)
class Snapshot:
    config: AggregationConfig
    shards: Sequence[StoredShard]
    journal_lines: pl.DataFrame  # signed lines that are in no block yet
    overrides: CatalogOverrides
    offsets: dict[int, int] = field(default_factory=dict)  # how much of each shard's changelog is included
    ledger_id: str = ""  # the ledger that `offsets` refer to
    rejected_count: int = 0
    end: int = MAX_TIME  # orders from this time on are excluded

    def truncate_at(self, time: int) -> Self:
        """Return a snapshot of only the orders before `time`, for backtests."""
        return replace(self, offsets={}, ledger_id="", rejected_count=0, end=min(time, self.end))

    def exclude_future_orders(self) -> Self:
        """Return a snapshot without the orders past `get_max_event_time`, which an earlier release accepted."""
        max_time = get_max_event_time()
        return replace(self, end=max_time + 1) if (self._newest_totals["time"] > max_time).any() else self

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for two snapshots only if they have the same orders and overrides."""
        state = [self.ledger_id, self.config, sorted(self.offsets.items()), sorted(self.overrides.items())]
        return blake2b(msgspec.msgpack.encode(state), digest_size=12).hexdigest()

    # Lines

    @cached_property
    def line_reader(self) -> OrderLineReader:
        return OrderLineReader(self.config, self.shards, self.journal_lines, self.end)

    @cached_property
    def lines(self) -> pl.DataFrame:
        """All active lines in memory. For a large shop, use `line_reader`."""
        return self.line_reader.read()

    @property
    def currency(self) -> str | None:
        return self.line_reader.currency

    @property
    def currencies(self) -> Counter[str | None]:
        return self.line_reader.currencies

    # Catalog

    @cached_property
    def catalog(self) -> pl.DataFrame:
        """The result of `CatalogMerger.build_catalog`, with missing tags derived."""
        return fill_missing_tags(self.merge_catalog().build_catalog())

    def merge_catalog(self, start: int = MIN_TIME, spare_count: int = 0) -> CatalogMerger:
        """Return a new merger of the overrides and of the lines since `start`."""
        return merge_catalog(self.line_reader.iter_chunks(CATALOG_LINE_COLUMNS, start), self.overrides, spare_count)

    @cached_property
    def regions(self) -> pl.DataFrame:
        return decode_regions(self.overrides)

    # Event time

    @cached_property
    def watermark(self) -> int | None:
        """The current event time, or None if there are no orders."""
        return compute_totals_watermark([self._newest_totals])

    @cached_property
    def _newest_totals(self) -> pl.DataFrame:
        """The summed `time` totals of at least the newest WATERMARK_ORDER_COUNT orders."""
        totals = pl.concat(self._iter_totals("time"))
        # Sum only the newest rows. Each retraction can cancel at most one of them.
        retracted_count = -int(totals["orders"].clip(upper_bound=0).sum())
        newest = totals["time"].filter(totals["orders"] > 0).top_k(WATERMARK_ORDER_COUNT + retracted_count)
        return sum_totals([totals.filter(pl.col("time") >= min(newest, default=MAX_TIME))]).filter(pl.col("orders") > 0)

    @property
    def month(self) -> int | None:
        """The month of the watermark, which is still incomplete."""
        return None if self.watermark is None else get_month(self.watermark, self.config.time_zone)

    @property
    def first_window_month(self) -> int:
        """The earliest month whose orders count toward the graph."""
        return self.config.get_first_window_month(self.month or 0)

    @property
    def window_start(self) -> int:
        """The time from which orders count toward the graph."""
        return self.line_reader.find_month_start(self.first_window_month)

    # Totals

    def read_totals(self, name: str, months: pl.Expr | None = None) -> pl.DataFrame:
        """Return the keys of `TOTALS[name]`, sorted, with `units` and `orders`. `months` is a predicate on `month`."""
        totals = sum_totals(list(self._iter_totals(name, months)))
        return totals.with_columns(pl.col("units") / QUANTITY_SCALE).sort(TOTALS[name])

    def read_item_totals(self, months: pl.Expr | None = None) -> pl.DataFrame:
        """Return `item_id`, `units` and `orders`, without building the much larger table by month and region."""
        encoder, sums = IdEncoder(), np.zeros((0, 2), np.int64)
        for totals in self._iter_totals("region_item", months, ["month", "item_id"]):
            item_indices = encoder.encode_ids(totals["item_id"])
            sums = ensure_capacity(sums, len(encoder.ids))
            for column, name in enumerate(("units", "orders")):
                np.add.at(sums[:, column], item_indices, totals[name].to_numpy())
        sold_items = np.flatnonzero(sums.any(axis=1))
        units, orders = sums[sold_items].T
        return pl.DataFrame({"item_id": encoder.ids[sold_items], "units": units / QUANTITY_SCALE, "orders": orders})

    def read_month_starts(self) -> pl.DataFrame:
        """Return each `month`, ascending, with the `time` of its first order rounded down to a quarter of an hour."""
        rounded_time = pl.col("time") // QUARTER_HOUR * QUARTER_HOUR
        totals = sum_totals([sum_totals([table.with_columns(rounded_time)]) for table in self._iter_totals("time")])
        months = totals.group_by(month=get_month_column(pl.col("time"), self.config.time_zone))
        return months.agg(pl.min("time")).sort("month")

    @cached_property
    def order_count(self) -> int:
        return sum(int(totals["orders"].sum()) for totals in self._iter_totals("community"))

    @cached_property
    def counts(self) -> dict[str, int | float]:
        """The numbers of orders, items, units and rejected records, as `cobuy status` reports them."""
        units = sum(int(totals["units"].sum()) for totals in self._iter_totals("community"))
        return {
            "orders": self.order_count,
            "items": int((self.read_item_totals()["orders"] > 0).sum()),
            "units": units / QUANTITY_SCALE if units % QUANTITY_SCALE else units // QUANTITY_SCALE,
            "rejected": self.rejected_count,
        }

    def _iter_totals(
        self, name: str, months: pl.Expr | None = None, keys: Sequence[str] = ()
    ) -> Iterator[pl.DataFrame]:
        """Yield tables whose sum is the totals table `name`. `keys` selects a subset of its key columns."""
        columns = [*(keys or TOTALS[name]), "units", "orders"]
        blocks = [block for shard in self.shards for block in shard.get_blocks(name)]
        corrections = (count_totals(name, lines).select(columns) for lines in self._iter_corrections())
        for totals in chain(map_prefetched(lambda block: block.read_table(columns), blocks), corrections):
            yield totals if months is None else totals.filter(months)

    # Graph

    @cached_property
    def graph(self) -> Graph:
        """The graph of the orders in the window, in memory. For a large shop, use `read_sliced_graph`."""
        return sum_graphs([load() for load in self._graph_loaders])

    def read_sliced_graph(self, *extra_graphs: Graph) -> SlicedGraph:
        """Return the sum of `graph` and `extra_graphs`, to be read one slice at a time."""
        return SlicedGraph([*self._graph_loaders, *map(_make_graph_loader, extra_graphs)])

    @cached_property
    def _graph_loaders(self) -> list[Callable[[], Graph]]:
        first_month = self.first_window_month
        first_stored_month = max([first_month, *(shard.manifest.first_month for shard in self.shards)])
        loaders: list[Callable[[], Graph]] = [
            block.read_graph
            for shard in self.shards
            for month, table in get_graph_tables(shard.manifest.tables).items()
            if month >= first_stored_month
            for block in shard.get_blocks(table)
        ]
        computed = [build_monthly_graphs(lines, self.config, first_stored_month) for lines in self._iter_corrections()]
        if first_stored_month > first_month:  # the window includes months whose stored graphs were dropped
            end = self.line_reader.find_month_start(first_stored_month)
            spans = self.line_reader.iter_spans(LINE_COLUMNS, self.window_start, end)
            computed += [build_monthly_graphs(_to_signed_batch(lines, 1), self.config, first_month) for lines in spans]
        return loaders + [_make_graph_loader(graph) for _, graph in chain(*computed)]

    # Corrections to the stored aggregates

    def _iter_corrections(self) -> Iterator[LineBatch]:
        """Yield the signed lines to add to the blocks: the journal, and retractions of the orders from `end` on."""
        yield self._journal_batch
        if self.end < MAX_TIME:
            for lines in self._untruncated_reader.iter_spans(LINE_COLUMNS, self.end):
                yield _to_signed_batch(lines, -1)

    @cached_property
    def _journal_batch(self) -> LineBatch:
        return LineBatch.from_table(self.journal_lines)

    @cached_property
    def _untruncated_reader(self) -> OrderLineReader:
        return replace(self.line_reader, end=MAX_TIME)


def _make_graph_loader(graph: Graph) -> Callable[[], Graph]:
    return lambda: graph


def _to_signed_batch(lines: pl.DataFrame, sign: int) -> LineBatch:
    order = pl.col("order_id").rle_id().cast(pl.Int32)
    return LineBatch.from_table(lines.with_columns(order=order, sign=pl.lit(sign, pl.Int32)))
