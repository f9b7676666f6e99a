"""The import pipeline.

Reading opens each file, maps its columns, spills its rows and infers its formats, so a file that cannot be read fails
the import before the first write. Writing validates the rows, builds order events and writes them in batches.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import repeat, takewhile
from pathlib import Path
from typing import Self

import polars as pl

from streams.common.errors import DataError
from streams.importer import catalog_files
from streams.importer.column_mapping import ColumnMapping, map_columns
from streams.importer.customer_days import CUSTOMER_HASH, CustomerDayGrouper
from streams.importer.event_files import read_event_batches
from streams.importer.fees import FeeDetector
from streams.importer.fields import ORDER_FIELDS
from streams.importer.formats.input_file import InputFile
from streams.importer.formats.json_records import has_order_events
from streams.importer.formats.reader import detect_format, open_tables
from streams.importer.formats.table import BATCH_ROW_COUNT, ROW_NUMBER, Table
from streams.importer.headers import format_names
from streams.importer.options import ImportOptions
from streams.importer.order_builder import build_cancellation_events, build_order_events
from streams.importer.rejections import RowRejection
from streams.importer.spill import PARTITION_COUNT, SpilledTable
from streams.importer.summary import TABLE_NAME, ImportBatch, ImportSummary, SourceDescription
from streams.importer.validation import TableValidator
from streams.ingest.client import IngestClient
from streams.schema.items import ItemUpdate
from streams.snapshot.snapshot import Snapshot

type ProgressCallback = Callable[[str, float], None]  # takes a step's name and its completed fraction
type _PendingWrite = tuple[ImportBatch | list[RowRejection], float]  # with the completed fraction of the import

_WRITE_ROW_COUNT = 50_000
_PREVIEW_ROW_COUNT = 5


class ImportPipeline:
    """Call the `read_*` methods for any number of files, then `write`. `sources` describes what was read.

    `get_secret` returns the key for hashing customer ids, and `load_snapshot` the stored orders. They are called only
    for a table without order ids.
    """

    def __init__(
        self, options: ImportOptions, get_secret: Callable[[], bytes], load_snapshot: Callable[[], Snapshot]
    ) -> None:
        self.sources: list[SourceDescription] = []
        self._options, self._get_secret, self._load_snapshot = options, get_secret, load_snapshot
        self._summary = ImportSummary()
        self._validators: list[TableValidator] = []
        self._event_files: list[InputFile] = []
        self._items: catalog_files.CatalogTable | None = None
        self._regions: catalog_files.CatalogTable | None = None
        self._first_lines = pl.DataFrame()
        self._spill_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed in __exit__)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._spill_file.close()

    def read_orders(self, path: Path, report_progress: ProgressCallback = lambda step, fraction: None) -> None:
        file = InputFile(path, self._options.encoding)
        if detect_format(file) == "json" and has_order_events(file):
            self._event_files.append(file)
            self.sources.append(SourceDescription(str(file), "whole orders, as JSON"))
        else:
            for table, mapping in self._select_order_tables(file):
                self._read_order_table(table, mapping, report_progress)

    def read_items(self, path: Path) -> None:
        self._items = catalog_files.read_items(path, self._options)
        self.sources.append(self._items.description)

    def read_regions(self, path: Path) -> None:
        self._regions = catalog_files.read_regions(path, self._options)
        self.sources.append(self._regions.description)

    def write(
        self, client: IngestClient, report_progress: ProgressCallback = lambda step, fraction: None
    ) -> ImportSummary:
        """Write the orders, then the fee marks, the items and the regions."""
        summary = self._summary
        titles = [
            table.parsed_dictionaries["title"]["value"]
            for table in self._validators
            if "title" in table.parsed_dictionaries
        ]
        fee_detector = FeeDetector(titles)
        for payload, fraction in _prefetch_writes(self._iter_writes(fee_detector)):
            if isinstance(payload, ImportBatch):
                records, mode = payload.events["record"].to_list(), "replace" if self._options.replace else payload.mode
                summary.count_batch(payload, client.submit_orders(records, payload.locate_event, mode))
                if self._options.offer_fees and payload.mode == "event":
                    fee_detector.count_events(client.decoder, records)
            else:
                self._write_rejections(client, payload)
            report_progress("Importing", fraction)
        summary.warnings += [warning for validator in self._validators for warning in validator.get_warnings()]
        summary.preview = self._format_preview() if self._first_lines.height else None
        fee_item_ids = fee_detector.get_fee_item_ids()
        if self._options.offer_fees:
            client.write_item_defaults([ItemUpdate(item_id, never_offer=False) for item_id in fee_item_ids])
        else:
            summary.fee_item_ids = fee_item_ids
        if self._items:
            self._write_rejections(client, self._items.rejections)
            updates = catalog_files.build_item_updates(self._items)
            summary.item_outcome_counts = client.write_item_updates(updates)
            summary.item_count = self._items.rows.height
        if self._regions:
            self._write_rejections(client, self._regions.rejections)
            client.write_regions(self._regions.rows)
            summary.region_count = self._regions.rows.height
        return summary

    @cached_property
    def _grouper(self) -> CustomerDayGrouper:
        return CustomerDayGrouper(self._get_secret(), self._options.time_zone, self._load_snapshot)

    def _select_order_tables(self, file: InputFile) -> list[tuple[Table, ColumnMapping]]:
        """Of a workbook, select `options.sheet`, or else the first sheet of orders and all with the same columns."""
        tables, sheet = open_tables(file, self._options.columns.values()), self._options.sheet
        if sheet and (sheets := [table.sheet for table in tables if table.sheet]):
            if sheet not in sheets:
                raise DataError(f'{file}: no sheet "{sheet}" among {format_names(sheets)}')
            tables = [table for table in tables if table.sheet == sheet]
        errors_by_width: dict[int, DataError] = {}
        for candidate in tables:
            try:
                mapping = map_columns(candidate, self._options)
            except DataError as error:
                errors_by_width.setdefault(len(candidate.columns), error)
                continue
            skipped = [table.name for table in tables if table.columns != candidate.columns]
            self._summary.warnings += [f"{name} was left out; to import it, name it with --sheet." for name in skipped]
            return [(table, mapping) for table in tables if table.columns == candidate.columns]
        raise errors_by_width[max(errors_by_width)]  # the widest sheet most likely holds the orders

    def _read_order_table(self, table: Table, mapping: ColumnMapping, report_progress: ProgressCallback) -> None:
        if any(table.name == validator.name for validator in self._validators):
            raise DataError(f"{table.name} is given twice")
        spilled = SpilledTable(
            table, mapping, self._spill_file, self._grouper if mapping.is_grouped_by_customer else None
        )
        spilled.spill_rows(partial(report_progress, f"Reading {Path(table.name).name}"))
        self._validators.append(validator := TableValidator(spilled, self._options))
        remarks = validator.parser.format_remarks | {"customer_id": "an order is a customer's day"}
        field_sources = {
            name: f"{source} ({remarks[name]})" if name in remarks else source
            for name, source in mapping.descriptions.items()
        }
        if "item_id" in field_sources:
            field_sources.setdefault("quantity", "none, so every row is one unit")
        unused_columns = [name for name in table.columns if name not in mapping.source_columns]
        self.sources.append(SourceDescription(table.name, mapping.kind, field_sources, unused_columns))

    def _iter_writes(self, fee_detector: FeeDetector) -> Iterator[_PendingWrite]:
        """All tables together make one part of the progress, and each event file makes another."""
        parts: list[Iterator[_PendingWrite]] = [self._iter_table_writes(fee_detector)] if self._validators else []
        parts += [read_event_batches(file, self._options.time_zone) for file in self._event_files]
        for part_index, part in enumerate(parts):
            yield from ((payload, (part_index + fraction) / len(parts)) for payload, fraction in part)

    def _iter_table_writes(self, fee_detector: FeeDetector) -> Iterator[_PendingWrite]:
        """Process the same partitions of all tables together, because an order's rows may be in several tables."""
        table_names = pl.Enum([validator.name for validator in self._validators])
        for partitions in _group_partitions([validator.spilled for validator in self._validators]):
            table_lines = []
            for validator in self._validators:
                lines, rejections = validator.validate_partitions(partitions)
                yield rejections, partitions.start / PARTITION_COUNT
                if lines.height:
                    table_lines.append(lines.with_columns(pl.lit(validator.name, table_names).alias(TABLE_NAME)))
            if table_lines:
                lines = pl.concat(table_lines, how="diagonal")
                fee_detector.count_lines(lines)
                self._update_first_lines(table_lines[0])
                events = build_order_events(lines).with_columns(batch=pl.col("row_count").cum_sum() // _WRITE_ROW_COUNT)
                yield from (
                    (ImportBatch(batch, "table"), partitions.stop / PARTITION_COUNT)
                    for batch in events.partition_by("batch")
                )
                if CUSTOMER_HASH in lines.columns and (orders := self._grouper.find_regrouped_orders(lines)).height:
                    self._summary.regrouped_order_count += orders.height
                    cancellations = build_cancellation_events(orders, lines[TABLE_NAME][0])
                    yield ImportBatch(cancellations, "table"), partitions.stop / PARTITION_COUNT

    def _update_first_lines(self, lines: pl.DataFrame) -> None:
        candidates = lines.filter(pl.col(ROW_NUMBER) <= pl.col(ROW_NUMBER).bottom_k(_PREVIEW_ROW_COUNT).max())
        self._first_lines = (
            pl.concat([self._first_lines, candidates], how="diagonal")
            .sort(TABLE_NAME, ROW_NUMBER)
            .head(_PREVIEW_ROW_COUNT)
        )

    def _format_preview(self) -> pl.DataFrame:
        fields = [name for name in ORDER_FIELDS if name in self._first_lines.columns and name not in ("status", "test")]
        local_times = (
            pl.col(pl.Datetime("us", "UTC")).dt.convert_time_zone(self._options.time_zone).dt.strftime("%F %T")
        )
        return self._first_lines.select(pl.col(ROW_NUMBER).alias("row"), *fields).with_columns(local_times)

    def _write_rejections(self, client: IngestClient, rejections: list[RowRejection]) -> None:
        if rejections:
            client.write_dead_letters([rejection.dead_letter for rejection in rejections])
        for rejection in rejections:
            self._summary.count_rejection(rejection.kind, rejection.dead_letter)


def _group_partitions(tables: list[SpilledTable]) -> Iterator[range]:
    """Yield ranges of consecutive partitions that have at most `BATCH_ROW_COUNT` rows, or a single larger one."""
    start = row_count = 0
    for partition in range(PARTITION_COUNT):
        partition_row_count = sum(table.partition_row_counts[partition] for table in tables)
        if row_count and row_count + partition_row_count > BATCH_ROW_COUNT:
            yield range(start, partition)
            start, row_count = partition, 0
        row_count += partition_row_count
    yield range(start, PARTITION_COUNT)


def _prefetch_writes(writes: Iterator[_PendingWrite]) -> Iterator[_PendingWrite]:
    """Advance `writes` in a background thread, so the next partitions are validated while the caller writes."""
    with ThreadPoolExecutor(1, "import") as executor:
        buffer_size = BATCH_ROW_COUNT // _WRITE_ROW_COUNT + 2
        yield from takewhile(bool, executor.map(next, repeat(writes), repeat(()), buffersize=buffer_size))
