"""Order records as columns, with one row per active line: not cancelled, and net of refunds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
from msgspec import Raw
from numpy.typing import NDArray

from streams.aggregates.packed_rows import NULL_INTEGER, PackedRows
from streams.aggregates.tags import parse_tag_lists
from streams.common.config import AggregationConfig
from streams.common.encoding import DictionaryArray, dictionary_encode
from streams.common.time import get_month_column
from streams.schema.fields import LINE_FIELDS, MIN_LINE_WIDTH, OrderLine
from streams.schema.record import PackedOrderRecord, PackedOrderVersion, Refund
from streams.schema.tables import LINE_SCHEMA

UNKNOWN = "unknown"  # replaces a missing community, region or category
ORDER_COLUMNS = ("order_id", "time", "community", "region", "currency", "month")
LINE_COLUMNS = (*ORDER_COLUMNS, *LINE_FIELDS)

_BATCH_COLUMNS = ("sign", *ORDER_COLUMNS, "order", "line", *LINE_FIELDS)
_MONEY_FIELDS = [name for name, field in LINE_FIELDS.items() if field.kind == "money"]
_EMPTY_VERSION = PackedOrderVersion(0, True, 0, None, None, None, Raw(msgspec.msgpack.encode([])))
_decode_lines = msgspec.msgpack.Decoder(list[OrderLine]).decode


@dataclass(frozen=True)
class LineBatch:
    """Signed lines as the arrays that aggregation kernels take. The lines of an order are adjacent.

    Besides LINE_COLUMNS there are `order`, the index of the line's record in the batch; `line`, its index within
    that record; and `sign`, which is -1 if the record is retracted and 1 otherwise.
    """

    integers: dict[str, NDArray[Any]]
    dictionaries: dict[str, DictionaryArray]

    @classmethod
    def from_records(
        cls, records: Sequence[PackedOrderRecord], config: AggregationConfig, signs: Sequence[int] | None = None
    ) -> Self:
        """Extract the active lines of `records`. `signs` has one element per record, and defaults to 1."""
        versions = [record.version or _EMPTY_VERSION for record in records]
        net_lines = [
            _subtract_refunds(version.lines, record.refunds) if record.refunds else version.lines
            for record, version in zip(records, versions, strict=True)
        ]
        rows = PackedRows(net_lines, MIN_LINE_WIDTH, len(LINE_FIELDS))
        orders = np.repeat(np.arange(len(records), dtype=np.int32), rows.row_counts)
        times = pl.Series([version.time for version in versions], dtype=pl.Int64)
        integers: dict[str, NDArray[Any]] = {
            "sign": np.ones(len(orders), np.int32) if signs is None else np.array(signs, np.int32)[orders],
            "time": times.to_numpy()[orders],
            "month": pl.select(get_month_column(pl.lit(times), config.time_zone)).to_series().to_numpy()[orders],
            "order": orders,
            "line": (np.arange(len(orders)) - (rows.row_counts.cumsum() - rows.row_counts)[orders]).astype(np.int32),
        }
        dictionaries = {
            "order_id": DictionaryArray(pl.Series([record.order_id for record in records], dtype=pl.String), orders),
            "region": _encode_strings([version.region or UNKNOWN for version in versions]).take_rows(orders),
            "community": _encode_strings([version.community or UNKNOWN for version in versions]).take_rows(orders),
            "currency": _encode_strings([version.currency for version in versions]).take_rows(orders),
        }
        if config.region_as_community:
            dictionaries["community"] = dictionaries["region"]
        for column, (name, dtype) in enumerate(LINE_SCHEMA.items()):
            if dtype.is_integer():
                integers[name] = rows.read_integers(column)
            else:
                values, codes = rows.read_dictionary(column)
                series = pl.Series(values, dtype=dtype) if dtype == pl.String else _to_tag_series(values)
                dictionaries[name] = DictionaryArray(series, codes)
        batch, is_active = cls(integers, dictionaries), integers["quantity"] != 0
        return batch if is_active.all() else batch._take_rows(is_active)

    @classmethod
    def from_table(cls, table: pl.DataFrame) -> Self:
        """The inverse of `to_table`."""
        integers, dictionaries = {}, {}
        for column in table:
            if column.dtype.is_integer():
                filled = column.fill_null(NULL_INTEGER) if column.name in _MONEY_FIELDS else column
                integers[column.name] = filled.to_numpy(writable=True)
            elif column.dtype == pl.String:
                dictionaries[column.name] = dictionary_encode(column)
            else:  # lists are not deduplicated: null has code 0, and each other row has its own code
                is_present = column.is_not_null().to_numpy()
                lists = pl.concat([column.clear(1), column.drop_nulls()])
                dictionaries[column.name] = DictionaryArray(lists, np.cumsum(is_present, dtype=np.int32) * is_present)
        return cls(integers, dictionaries)

    def to_table(self) -> pl.DataFrame:
        columns = self.integers | {name: column.to_series() for name, column in self.dictionaries.items()}
        for name in _MONEY_FIELDS:
            columns[name] = pl.Series(columns[name]).scatter(np.flatnonzero(self.integers[name] == NULL_INTEGER), None)
        return pl.DataFrame({name: columns[name] for name in _BATCH_COLUMNS})

    def _take_rows(self, mask: NDArray[np.bool_]) -> Self:
        integers = {name: column[mask] for name, column in self.integers.items()}
        return type(self)(integers, {name: column.take_rows(mask) for name, column in self.dictionaries.items()})


def create_sample_lines() -> LineBatch:
    """Return one order of the items "a" and "b", for loading numba kernels at startup."""
    lines = Raw(msgspec.msgpack.encode([OrderLine(item_id, 1, 1) for item_id in "ab"]))
    record = PackedOrderRecord("1", PackedOrderVersion(0, False, 0, None, None, None, lines), [])
    return LineBatch.from_records([record], AggregationConfig())


def sum_lines(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate tables of signed lines, and drop the lines that cancel. Only retracted orders are compared."""
    lines = pl.concat([table.drop("order", strict=False) for table in tables])
    if not (lines["sign"] < 0).any():
        return lines
    is_retracted = pl.col("order_id").is_in(lines.filter(pl.col("sign") < 0)["order_id"].implode())
    net_lines = lines.filter(is_retracted).group_by(pl.exclude("sign")).agg(pl.col("sign").sum())
    return pl.concat([lines.filter(~is_retracted), net_lines.filter(pl.col("sign") != 0).select(lines.columns)])


def sort_lines(lines: pl.DataFrame) -> pl.DataFrame:
    """Sort by `time`, `order_id` and `line`. Each run of consecutive lines of one order is sorted as a single row."""
    continues_run = (pl.col("line").diff() == 1) & (pl.col("order_id") == pl.col("order_id").shift())
    run_starts = np.flatnonzero(~lines.select(continues_run.fill_null(False)).to_series().to_numpy())
    keys = ["time", "order_id", "line"]
    sorted_runs = lines.select(keys)[run_starts].select(pl.arg_sort_by(keys)).to_series().to_numpy()
    run_lengths = np.diff(run_starts, append=len(lines))[sorted_runs]
    rows = np.repeat((run_starts[sorted_runs] - (run_lengths.cumsum() - run_lengths)).astype(np.int32), run_lengths)
    rows += np.arange(len(lines), dtype=np.int32)
    return lines.with_columns(column.rechunk()[rows] for column in lines if column.null_count() < len(column))


def _subtract_refunds(packed_lines: Raw, refunds: list[Refund]) -> bytes:
    """Subtract each item's refunded quantity from its lines, first to last, never going below zero."""
    remaining_refund = Counter[str]()
    for refund in refunds:
        for item_id, quantity in refund.lines:
            remaining_refund[item_id] += quantity
    lines = _decode_lines(packed_lines)
    for line in lines:
        if line.item_id in remaining_refund:
            refunded = min(remaining_refund[line.item_id], max(line.quantity, 0))
            remaining_refund[line.item_id] -= refunded
            line.quantity -= refunded
    return msgspec.msgpack.encode(lines)


def _encode_strings(strings: Sequence[str | None]) -> DictionaryArray:
    return dictionary_encode(pl.Series(strings, dtype=pl.String))


def _to_tag_series(tag_lists: list[list[str] | None]) -> pl.Series:
    """Build a list column, without duplicate tags within a list."""
    return parse_tag_lists([msgspec.json.encode(tags and list(dict.fromkeys(tags))) for tags in tag_lists])
