"""Read JSON files whose records are complete events, in cobuy's format or an adapter's."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import polars as pl

from streams.adapters.events import convert_external_event
from streams.common.errors import DataError
from streams.importer.formats.input_file import InputFile
from streams.importer.formats.json_records import read_record_batches
from streams.importer.formats.table import ROW_NUMBER
from streams.importer.parsers.times import parse_times
from streams.importer.summary import OUTCOMES, TABLE_NAME, ImportBatch
from streams.schema.status import TEST_FLAG_VALUES, is_cancelled_status
from streams.schema.validation import DECODE_ERRORS

_BATCH_RECORD_COUNT = 5_000
_BATCH_SCHEMA = {ROW_NUMBER: pl.Int64, "record": pl.Binary} | dict.fromkeys(
    (TABLE_NAME, "order_id", "time", "outcome"), pl.String
)


class _EventHeader(msgspec.Struct):
    order_id: str | int
    time: str
    status: str | None = None
    refund_id: str | int | None = None
    test: bool | int | str | None = None
    lines_only: bool | None = None


class _SegmentBatch(msgspec.Struct):
    batch: list[msgspec.Raw]
    order_id: None = None  # an order event with an extra field named batch fails to decode


def read_event_batches(file: InputFile, time_zone: str) -> Iterator[tuple[ImportBatch, float]]:
    """Yield batches, each with the fraction of `file` read. A record or Segment call counts as one row."""
    for records, fraction in read_record_batches(file, _BATCH_RECORD_COUNT):
        rows = [
            (number, part, source, *_classify_record(part))
            for number, record in records
            for source, part in _split_record(record, str(file))
        ]
        events = pl.DataFrame(rows, _BATCH_SCHEMA, orient="row")
        events = events.with_columns(
            *((pl.col("outcome") == outcome).cast(pl.Int64).alias(outcome) for outcome in OUTCOMES),
            time=parse_times(events["time"], "ymd", time_zone),
            is_multi_day=False,
        )
        yield ImportBatch(events, "event"), fraction


def _split_record(record: bytes, file_name: str) -> list[tuple[str, bytes]]:
    """Return (source, record) for each call if `record` is a Segment batch, and otherwise for `record` itself."""
    if b'"batch"' in record:
        with suppress(*DECODE_ERRORS):
            calls = msgspec.json.decode(record, type=_SegmentBatch).batch
            return [(f"{file_name} batch[{index}] of", bytes(call)) for index, call in enumerate(calls)]
    return [(file_name, record)]


def _classify_record(record: bytes) -> tuple[str | None, str | None, str]:
    """Return the order id, the time and the outcome of `record`."""
    try:
        try:
            header = msgspec.json.decode(record, type=_EventHeader)
        except msgspec.ValidationError:
            if (events := convert_external_event(record)) == []:
                return None, None, "ignored"
            event = next((event for event in events or [] if isinstance(event, bytes)), record)
            header = msgspec.json.decode(event, type=_EventHeader)
    except (msgspec.MsgspecError, RecursionError, DataError):
        return None, None, "accepted"  # until the decoder rejects it with a reason
    if header.test in TEST_FLAG_VALUES:
        return str(header.order_id), None, "ignored"
    if header.refund_id is None and is_cancelled_status(header.status):
        return str(header.order_id), None, "cancelled"
    time = None if header.lines_only else header.time
    return str(header.order_id), time, "accepted" if header.refund_id is None else "returned"
