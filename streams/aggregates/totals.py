"""Sales totals in units and in orders. They are signed integers, so totals add and cancel exactly."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.aggregates.lines import UNKNOWN, LineBatch
from streams.aggregates.tags import fill_missing_tags
from streams.common.encoding import DictionaryArray, dictionary_encode
from streams.common.hash_table import HashTable
from streams.common.jit import jit_entry
from streams.common.time import WATERMARK_ORDER_COUNT, compute_watermark, get_max_event_time

type _Integers = NDArray[np.int64]

# The key columns of each table of totals. The table names are stored in manifests.
MONTHLY_TOTALS = {
    "community_tag": ("month", "community", "tag"),
    "region_category": ("month", "region", "category"),
    "region_item": ("month", "region", "item_id"),
    "community": ("month", "community"),
}
TOTALS = MONTHLY_TOTALS | {"time": ("time",)}  # the `time` table gives the watermark without reading any lines


def count_totals(name: str, lines: LineBatch) -> pl.DataFrame:
    """Group `lines` by the keys of `TOTALS[name]`, and return those keys with `units` and `orders`.

    An order counts once per group however many lines it has there. A return lowers only `units`.
    """
    period, *key_names = TOTALS[name]
    labels = {key: _fill_unknown(lines.dictionaries[key]) for key in key_names if key != "tag"}
    keys = _combine_codes(lines.integers[period], *labels.values())
    line_indices = np.arange(len(keys))
    if "tag" in key_names:
        line_indices, tags = _expand_tags(lines)
        keys = _combine_codes(keys[line_indices], tags)
    groups, first_rows = HashTable().insert_keys(keys)
    inputs = (lines.integers[column].astype(np.int64, copy=False) for column in ("order", "sign", "quantity"))
    units, order_counts = _sum_groups(groups, len(first_rows), line_indices, *inputs)
    nonzero_groups = np.flatnonzero(units | order_counts)
    rows = first_rows[nonzero_groups]
    columns = {period: pl.Series(lines.integers[period][line_indices[rows]])}
    for key in key_names:
        columns[key] = (tags.take_rows(rows) if key == "tag" else labels[key].take_rows(line_indices[rows])).to_series()
    return pl.DataFrame(columns | {"units": units[nonzero_groups], "orders": order_counts[nonzero_groups]})


def sum_totals(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Add tables that have the same keys, and drop the rows that cancel."""
    sums = pl.concat(tables).group_by(pl.exclude("units", "orders")).agg(pl.col("units", "orders").sum())
    return sums.filter((pl.col("units") != 0) | (pl.col("orders") != 0))


def compute_totals_watermark(time_totals: Sequence[pl.DataFrame]) -> int | None:
    """Return the watermark of the orders in the sum of some `time` tables."""
    newest = sum_totals(time_totals).filter(pl.col("orders") > 0, pl.col("time") <= get_max_event_time())
    newest = newest.top_k(WATERMARK_ORDER_COUNT, by="time")
    order_counts = newest["orders"].clip(0, WATERMARK_ORDER_COUNT)
    return compute_watermark(np.repeat(newest["time"].to_numpy(), order_counts.to_numpy()))


def _fill_unknown(column: DictionaryArray) -> DictionaryArray:
    if not column.values.has_nulls():
        return column
    return dictionary_encode(column.values.fill_null(UNKNOWN)).take_rows(column.codes)


def _combine_codes(integers: NDArray[np.integer], *columns: DictionaryArray) -> _Integers:
    """Return one integer per row, equal for two rows only if `integers` and all `columns` are."""
    keys = integers.astype(np.int64)
    for column in columns:
        keys *= len(column.values)
        keys += column.codes
    return keys


def _expand_tags(lines: LineBatch) -> tuple[_Integers, DictionaryArray]:
    """Return the line index and the tag of each (line, tag) pair. Tags are derived once per distinct description."""
    fields = {name: lines.dictionaries[name] for name in ("tags", "title", "category")}
    keys = _combine_codes(fields["tags"].codes, fields["title"], fields["category"])
    description_codes, first_rows = HashTable().insert_keys(keys)
    descriptions = pl.DataFrame({name: field.take_rows(first_rows).to_series() for name, field in fields.items()})
    tag_lists = fill_missing_tags(descriptions)["tags"]
    list_offsets = np.append(0, np.cumsum(tag_lists.list.len().to_numpy(), dtype=np.int64))
    line_indices, tag_indices = _expand_lists(description_codes, list_offsets)
    return line_indices, dictionary_encode(tag_lists.explode().drop_nulls()).take_rows(tag_indices)


@jit_entry
def _expand_lists(row_lists: NDArray[np.int32], list_offsets: _Integers) -> tuple[_Integers, _Integers]:
    """Return the row and the element index of each element of each row's list.

    Row r has list n = `row_lists[r]`, whose elements are `list_offsets[n]:list_offsets[n + 1]`.
    """
    element_count = output = 0
    for list_index in row_lists:
        element_count += list_offsets[list_index + 1] - list_offsets[list_index]
    rows, elements = np.empty(element_count, np.int64), np.empty(element_count, np.int64)
    for row, list_index in enumerate(row_lists):
        for element in range(list_offsets[list_index], list_offsets[list_index + 1]):
            rows[output], elements[output], output = row, element, output + 1
    return rows, elements


@jit_entry
def _sum_groups(
    groups: NDArray[np.int32],
    group_count: int,
    line_indices: _Integers,
    orders: _Integers,
    signs: _Integers,
    quantities: _Integers,
) -> tuple[_Integers, _Integers]:
    """Return [group] units and order counts. `groups` and `line_indices` are per row, the other arrays per line."""
    units, order_counts = np.zeros(group_count, np.int64), np.zeros(group_count, np.int64)
    last_order = np.full(group_count, 1 << 62)  # [group] the order that was last counted there
    for row, group in enumerate(groups):
        line = line_indices[row]
        units[group] += signs[line] * quantities[line]
        if quantities[line] > 0 and last_order[group] != orders[line]:
            last_order[group] = orders[line]
            order_counts[group] += signs[line]
    return units, order_counts
