"""The results of an import: how each source was read, and the outcome of every row."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from streams.importer.formats.table import ROW_NUMBER
from streams.ingest.client import OrderWriteReport
from streams.schema.events import DeadLetter
from streams.schema.record import WriteMode

OUTCOMES = ("accepted", "returned", "cancelled", "duplicate", "ignored")  # of a row that is not rejected
TABLE_NAME = "cobuy:table"  # the column that names the table or file that a row comes from


@dataclass(frozen=True)
class SourceDescription:
    """How one table or file is read."""

    name: str
    kind: str
    field_sources: dict[str, str] = field(default_factory=dict)  # field name -> its column or columns
    unused_columns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImportBatch:
    """Order events to write together.

    `events` has a row per event, with the columns `record` (its JSON), `order_id`, `time`, `is_multi_day`, the
    `TABLE_NAME` and `ROW_NUMBER` of its first row, and a row count for each of `OUTCOMES`.
    """

    events: pl.DataFrame
    mode: WriteMode  # unless the import replaces the stored orders

    def locate_event(self, index: int) -> str:
        return f"{self.events[TABLE_NAME][index]} row {self.events[ROW_NUMBER][index]}"


@dataclass
class ImportSummary:
    outcome_counts: Counter[str] = field(default_factory=Counter)  # rows, by outcome
    rejection_counts: Counter[str] = field(default_factory=Counter)  # rows, by kind of rejection
    rejection_examples: dict[str, DeadLetter] = field(default_factory=dict)  # by kind of rejection
    order_outcome_counts: Counter[str] = field(default_factory=Counter)  # orders and refunds, by `ORDER_OUTCOMES`
    regrouped_order_count: int = 0  # stored customer days that were cancelled, because their rows have other ids now
    order_count: int = 0  # orders with an accepted row
    multi_day_order_count: int = 0  # orders whose rows are more than a day apart
    item_count: int = 0
    item_outcome_counts: Counter[str] = field(default_factory=Counter)  # distinct items, by `ITEM_OUTCOMES` or "queued"
    region_count: int = 0
    time_range: tuple[datetime, datetime] | None = None
    fee_item_ids: list[str] = field(default_factory=list)  # the items that are not offered, such as postage
    warnings: list[str] = field(default_factory=list)
    preview: pl.DataFrame | None = None  # the first lines, as parsed

    @property
    def row_count(self) -> int:
        return self.outcome_counts.total() + self.item_count + self.region_count + self.rejection_counts.total()

    @property
    def has_order_events(self) -> bool:
        """Whether any order, cancellation or refund was written."""
        return self.order_outcome_counts.total() > 0

    def count_rejection(self, kind: str, dead_letter: DeadLetter, row_count: int = 1) -> None:
        self.rejection_counts[kind] += row_count
        self.rejection_examples.setdefault(kind, dead_letter)

    def count_batch(self, batch: ImportBatch, report: OrderWriteReport) -> None:
        """Count the orders and rows of a written `batch`. All rows of an event with a dead letter count as rejected."""
        events = self._remove_rejected_events(batch, report.dead_letters) if report.dead_letters else batch.events
        self.order_outcome_counts.update(report.outcome_counts)
        self.outcome_counts.update(events.select(pl.col(OUTCOMES).sum()).row(0, named=True))
        self.order_count += int((events["accepted"] > 0).sum())
        self.multi_day_order_count += int(((events["accepted"] > 1) & events["is_multi_day"]).sum())
        if len(times := events["time"].drop_nulls().sort()):
            bounds = [times[0], times[-1], *(self.time_range or ())]
            self.time_range = min(bounds), max(bounds)

    def _remove_rejected_events(self, batch: ImportBatch, dead_letters: list[DeadLetter]) -> pl.DataFrame:
        """Count the events that have a dead letter, and return the others.

        The decoder identifies an event by its source, and the order store by its order id.
        """
        by_source = {dead_letter.source: dead_letter for dead_letter in dead_letters}
        by_order_id = {
            (dead_letter.record or {}).get("order_id"): dead_letter
            for dead_letter in dead_letters
            if dead_letter.source == "ledger"
        }
        is_written = []
        for index, (order_id, *row_counts) in enumerate(batch.events.select("order_id", *OUTCOMES).iter_rows()):
            if dead_letter := by_source.get(batch.locate_event(index)) or by_order_id.get(order_id):
                self.count_rejection(re.sub(r"\[\d+\]| \(.*\)", "", dead_letter.reason), dead_letter, sum(row_counts))
            is_written.append(dead_letter is None)
        return batch.events.filter(pl.Series(is_written))
