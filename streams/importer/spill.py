"""The first pass over an order table: spill its rows to a temporary file, in partitions by order id.

Most text columns are dictionary-encoded, so that each distinct value is parsed once. The pass also collects the cells
needed to infer the date order and decimal mark before any order is written.
"""

import os
from collections.abc import Callable, Iterator
from typing import IO

import polars as pl

from streams.common.errors import StateError
from streams.importer.column_mapping import MAPPED_FIELDS, ColumnMapping
from streams.importer.customer_days import CustomerDayGrouper
from streams.importer.formats.table import BATCH_ROW_COUNT, IS_RAGGED, ROW_ERROR, ROW_NUMBER, Table, convert_to_text
from streams.importer.parsers.cells import has_float_suffixes, trim_cells
from streams.importer.parsers.numbers import NULL_MARKERS
from streams.importer.parsers.times import clip_times, extract_numeric_dates

PARTITION_COUNT = 64
_TIME_SAMPLE_SIZE = 1_000


class SpilledTable:
    """The mapped rows of `table`, stored in `spill_file`. `grouper` is given if it has no order ids."""

    def __init__(
        self, table: Table, mapping: ColumnMapping, spill_file: IO[bytes], grouper: CustomerDayGrouper | None
    ) -> None:
        self.table, self.mapping, self.grouper = table, mapping, grouper
        self.partition_row_counts = [0] * PARTITION_COUNT
        self.time_samples: dict[str, pl.Series] = {}  # by text time field: its first values and each ambiguous date
        self.dictionaries: dict[str, pl.Series] = {}  # by dictionary-encoded field: its values, indexed by code
        self._has_float_suffixes: dict[str, bool] = {}  # by id field that is not encoded, over all batches so far
        self._spill_file = spill_file
        self._chunks: list[list[tuple[int, int]]] = [[] for _ in range(PARTITION_COUNT)]  # byte length and offset
        self._encoders: dict[str, pl.Series] = {}  # empty; polars keeps categories only while a series refers to them

    def spill_rows(self, report_progress: Callable[[float], None]) -> None:
        """Read the whole table, and call `report_progress` with the fraction read."""
        pending: list[pl.DataFrame] = []
        for batch, fraction in self.table.read_batches(self.mapping.source_columns):
            fields = batch.with_columns(**self.mapping.expressions)
            columns = [self._encode_column(fields[name]) for name in self.mapping.expressions]
            pending.append(batch.select(ROW_NUMBER, IS_RAGGED, pl.col(ROW_ERROR).cast(pl.Categorical), *columns))
            if sum(rows.height for rows in pending) >= BATCH_ROW_COUNT:
                self._write_chunks(pending)
                pending = []
            report_progress(fraction)
        if pending:
            self._write_chunks(pending)
        for name, encoder in self._encoders.items():
            self.dictionaries[name] = encoder.dtype.categories.to_series().alias(name)  # type: ignore[attr-defined]
        self._encoders.clear()  # otherwise an import of many files would retain a hash table for each

    def read_partitions(self, partitions: range) -> pl.DataFrame | None:
        """Return the rows of `partitions`, with codes in the dictionary-encoded columns, or None if there are none."""
        chunks = list(self._iter_chunks(partitions))
        ids = [
            pl.col(name).str.strip_suffix(".0") for name, has_suffix in self._has_float_suffixes.items() if has_suffix
        ]
        return pl.concat(chunks, rechunk=True).with_columns(ids) if chunks else None

    def locate_cell(self, field: str, text: str) -> str:
        """Return the table's name and the number of the first row in which `field` is `text`."""
        stored_value = self.dictionaries[field].index_of(text) if field in self.dictionaries else text
        matches = (rows.filter(pl.col(field) == stored_value) for rows in self._iter_chunks(range(PARTITION_COUNT)))
        return f"{self.table.name} row {min(rows[ROW_NUMBER][0] for rows in matches if rows.height)}"

    def _encode_column(self, column: pl.Series) -> pl.Series:
        """Return `column` as it is spilled. Times and order ids have too many distinct values for a dictionary."""
        name, spec = column.name, MAPPED_FIELDS[column.name]
        if spec.kind == "number" and column.dtype.is_numeric():
            # Through text, the Float32 9.99 becomes 9.99 and not 9.98999977.
            return (column.cast(pl.String) if column.dtype == pl.Float32 else column).cast(pl.Float64)
        if spec.kind == "time" and column.dtype in (pl.Datetime, pl.Date):
            return clip_times(column)
        texts = convert_to_text(column, self.table.name)
        if name == "customer_id" and self.grouper:
            customer_ids = trim_cells(texts).str.to_lowercase().str.strip_suffix(".0")
            customer_ids = customer_ids.replace([*NULL_MARKERS, "guest", "anonymous"], None)
            return self.grouper.hash_ids(customer_ids).alias("order_id")
        if spec.kind == "time":
            self._update_time_sample(texts := trim_cells(texts))
            return texts
        if spec.kind == "id" and not spec.is_label:
            texts = trim_cells(texts)
            self._has_float_suffixes[name] = self._has_float_suffixes.get(name, True) and has_float_suffixes(texts)
            return texts
        if name not in self._encoders:
            self._encoders[name] = pl.Series(dtype=pl.Categorical(pl.Categories.random()))
        return texts.cast(self._encoders[name].dtype).to_physical()

    def _update_time_sample(self, texts: pl.Series) -> None:
        sample = pl.concat([self.time_samples.get(texts.name, texts.clear()), texts.filter(texts != "")]).unique(
            maintain_order=True
        )
        ambiguous_dates = extract_numeric_dates(sample[_TIME_SAMPLE_SIZE:])["text"]
        self.time_samples[texts.name] = pl.concat([sample[:_TIME_SAMPLE_SIZE], ambiguous_dates])

    def _write_chunks(self, batches: list[pl.DataFrame]) -> None:
        order_id = pl.col("order_id").str.strip_suffix(".0")  # `read_partitions` may remove the suffix
        rows = pl.concat(batches, rechunk=True).with_columns(
            partition=(order_id.hash() % PARTITION_COUNT).cast(pl.UInt8)
        )
        for (partition,), chunk in rows.partition_by("partition", as_dict=True, include_key=False).items():
            serialized = chunk.write_ipc_stream(None).getvalue()
            self.partition_row_counts[partition] += chunk.height
            self._chunks[partition].append((len(serialized), self._spill_file.tell()))
            try:
                self._spill_file.write(serialized)
                self._spill_file.flush()
            except OSError as error:
                raise StateError(
                    f"cannot write a temporary file: {error.strerror}; set TMPDIR to a directory with more free space"
                ) from None

    def _iter_chunks(self, partitions: range) -> Iterator[pl.DataFrame]:
        for partition in partitions:
            for length, offset in self._chunks[partition]:
                yield pl.read_ipc_stream(os.pread(self._spill_file.fileno(), length, offset))
