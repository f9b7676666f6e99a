"""Reads the active order lines from their blocks, without holding all of them in memory.

A first pass computes statistics for each block. They tell which blocks overlap a time range, and which orders have
retracted lines: only the lines of those orders need to be summed across blocks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.aggregates.currency import ORDER_COUNT, get_main_currency, mask_unknown_prices
from streams.aggregates.lines import LINE_COLUMNS, sort_lines, sum_lines
from streams.aggregates.tags import fill_missing_tags
from streams.common.config import AggregationConfig
from streams.common.parallel import map_prefetched
from streams.common.time import DAY
from streams.storage.blocks import LINES_TABLE, StoredBlock, StoredShard

MIN_TIME, MAX_TIME = -(1 << 62), 1 << 62
SPAN_LINES = 8_000_000
MAX_SPANS = 16  # an import spreads every period over all of its blocks, so each span may have to read them all

_KEY_COLUMNS = ("sign", "order_id", "time", "line")
_COLUMN_DEPENDENCIES = {"price": ("currency",), "tags": ("title", "category")}


class _BlockStatistics(NamedTuple):
    days: pl.DataFrame  # by `day`, `month` and `currency`: the `first` and `last` times, and net counts
    retracted_hashes: NDArray[np.uint64]  # of the ids of the orders with retracted lines

    def has_overlap(self, start: int, end: int) -> bool:
        return bool(((self.days["last"].to_numpy() >= start) & (self.days["first"].to_numpy() < end)).any())


@dataclass(frozen=True)
class OrderLineReader:
    """Time ranges include `start` and exclude `end`. A line with a negative quantity is a return."""

    config: AggregationConfig
    shards: Sequence[StoredShard]
    journal_lines: pl.DataFrame  # signed lines that are in no block yet
    end: int = MAX_TIME  # orders from this time on are excluded from every result

    @cached_property
    def currencies(self) -> Counter[str | None]:
        """The number of orders in each currency."""
        return +Counter(dict(self._days.group_by("currency").agg(pl.sum("order_count")).iter_rows()))

    @cached_property
    def currency(self) -> str | None:
        """The currency of all prices that this reader returns."""
        return self.config.normalized_currency or get_main_currency(self.currencies)

    def __len__(self) -> int:
        return int(self._days["line_count"].sum())

    def read(
        self,
        columns: Sequence[str] = LINE_COLUMNS,
        start: int = MIN_TIME,
        end: int = MAX_TIME,
        item_id: str | None = None,
    ) -> pl.DataFrame:
        """Return lines sorted by time and order id, with unknown prices masked and missing tags derived."""
        lines = sort_lines(pl.concat(self.iter_chunks(columns, start, end, item_id))).select(_add_dependencies(columns))
        return (fill_missing_tags(lines) if "tags" in columns else lines).select(columns)

    def read_newest(
        self, line_count: int, columns: Sequence[str] = LINE_COLUMNS, start: int = MIN_TIME, end: int = MAX_TIME
    ) -> pl.DataFrame:
        """Return the last `line_count` rows of `read`."""
        return self.read(columns, max(start, self.find_newest_start(line_count, end)), end).tail(line_count)

    def iter_spans(
        self, columns: Sequence[str], start: int = MIN_TIME, end: int = MAX_TIME, unit: str = "day"
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of `read` in one or more tables. No `unit` ("day" or "month") is split between tables."""
        periods = self._group_days(unit).filter(pl.col("first") > start, pl.col("first") < end)
        span_size = max(SPAN_LINES, int(periods["line_count"].sum()) // MAX_SPANS)
        boundaries = periods.filter((pl.col("line_count").cum_sum() // span_size).diff() > 0)["first"]
        return (self.read(columns, *span) for span in pairwise([start, *boundaries, end]))

    def iter_months(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield the rows of `read` in one table per month, or one empty table if there are no lines."""
        for span in self.iter_spans([*{*columns, "month"}], unit="month"):
            month_lengths = span["month"].rle().struct.field("len")
            for start, end in pairwise([0, *month_lengths.cum_sum()] if len(self) else [0, 0]):
                yield span[start:end].select(columns)

    def iter_chunks(
        self, columns: Sequence[str], start: int = MIN_TIME, end: int = MAX_TIME, item_id: str | None = None
    ) -> Iterator[pl.DataFrame]:
        """Yield each line once, unsorted, with unknown prices masked and missing tags left null.

        The chunks also have `sign`, `order_id`, `time` and `line`, and with `price`, `masked_price`. Newer lines tend
        to come first, and an order may be split between chunks.
        """
        names = _add_dependencies([*_KEY_COLUMNS, *columns, *([] if item_id is None else ["item_id"])])
        end = min(end, self.end)
        predicate = pl.col("time").is_between(start, end, "left")
        if item_id is not None:
            predicate &= pl.col("item_id") == item_id
        for chunk in self._iter_net_lines(names, predicate, start, end):
            yield mask_unknown_prices(chunk, self.currency) if "price" in names else chunk

    def find_month_start(self, month: int) -> int:
        """Return a time that separates the lines before `month` from the rest."""
        return min(self._days.filter(pl.col("month") >= month)["first"], default=MAX_TIME)

    def find_newest_start(self, line_count: int, end: int = MAX_TIME) -> int:
        """Return a start time that selects `line_count` lines before `end`, plus at most two days of lines."""
        days = self._group_days("day").filter(pl.col("last") < end)
        candidates = days.filter(pl.col("line_count").cum_sum(reverse=True) >= line_count)
        return int(candidates["first"][-1]) if len(candidates) else MIN_TIME

    def find_line_time(self, index: int) -> int:
        """Return the time of row `index` of `read`."""
        days = self._group_days("day").with_columns(end_index=pl.col("line_count").cum_sum())
        day = days.filter(pl.col("end_index") > index).row(0, named=True)
        return int(self.read(["time"], day["first"], day["last"] + 1)["time"][index - day["end_index"]])

    def _iter_net_lines(self, columns: list[str], predicate: pl.Expr, start: int, end: int) -> Iterator[pl.DataFrame]:
        """A retraction follows the line that it cancels, so no block can cancel a line that the journal adds."""
        net_lines = sum_lines([self.journal_lines.select(columns).filter(predicate)])
        yield net_lines.filter(pl.col("sign") > 0)
        for shard_blocks in self._blocks:
            all_statistics = [self._journal_statistics, *(statistics for _, statistics in shard_blocks)]
            hashes = np.sort(np.concatenate([statistics.retracted_hashes for statistics in all_statistics]))
            blocks = [block for block, statistics in shard_blocks if statistics.has_overlap(start, end)]
            unresolved = [net_lines.filter(pl.col("sign") < 0)]
            for lines in map_prefetched(lambda block: block.read_table(columns).filter(predicate), blocks):
                if len(hashes) and (is_retracted := _match_hashes(lines["order_id"], hashes)).any():
                    unresolved.append(lines.filter(is_retracted))
                    lines = lines.filter(~is_retracted)
                yield lines
            net_lines = sum_lines(unresolved)
            yield net_lines.filter(pl.col("sign") > 0)

    @cached_property
    def _blocks(self) -> list[list[tuple[StoredBlock, _BlockStatistics]]]:
        """The line blocks of each shard with their statistics, newest first."""

        def scan_block(block: StoredBlock) -> tuple[StoredBlock, _BlockStatistics]:
            lines = block.read_table(["sign", "time", "line", "month", "currency"])
            if (lines["sign"] < 0).any():
                lines = lines.hstack(block.read_table(["order_id"]))
            return block, self._compute_statistics(lines)

        return [
            sorted(
                map_prefetched(scan_block, shard.get_blocks(LINES_TABLE)),
                key=lambda pair: -max(pair[1].days["last"], default=0),
            )
            for shard in self.shards
        ]

    @cached_property
    def _journal_statistics(self) -> _BlockStatistics:
        return self._compute_statistics(self.journal_lines)

    @cached_property
    def _days(self) -> pl.DataFrame:
        block_days = (statistics.days for shard_blocks in self._blocks for _, statistics in shard_blocks)
        return pl.concat([self._journal_statistics.days, *block_days])

    def _group_days(self, unit: str) -> pl.DataFrame:
        return self._days.group_by(unit).agg(pl.min("first"), pl.max("last"), pl.sum("line_count")).sort(unit)

    def _compute_statistics(self, lines: pl.DataFrame) -> _BlockStatistics:
        """`lines` may omit `order_id` if none is retracted."""
        days = (
            lines.lazy()
            .filter(pl.col("time") < self.end)
            .group_by("month", "currency", day=pl.col("time") // DAY)
            .agg(ORDER_COUNT, first=pl.min("time"), last=pl.max("time"), line_count=pl.col("sign").cast(pl.Int64).sum())
            .collect(engine="in-memory")
        )
        if "order_id" not in lines.columns:
            return _BlockStatistics(days, np.empty(0, np.uint64))
        return _BlockStatistics(days, lines["order_id"].filter(lines["sign"] < 0).hash().unique().to_numpy())


def _add_dependencies(columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for column in columns for name in (column, *_COLUMN_DEPENDENCIES.get(column, ()))))


def _match_hashes(order_ids: pl.Series, sorted_hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Return which `order_ids` hash to one of `sorted_hashes`. A false positive costs time, not correctness."""
    hashes = order_ids.hash().to_numpy()
    matches: NDArray[np.bool_] = sorted_hashes.take(np.searchsorted(sorted_hashes, hashes), mode="clip") == hashes
    return matches
