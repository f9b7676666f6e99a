"""Validates raw records. A valid one becomes an `OrderRecord`; an invalid one becomes a `DeadLetter`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import replace

from streams.adapters.events import convert_external_event
from streams.common import limits
from streams.common.errors import DataError
from streams.common.time import DAY, get_max_event_time
from streams.schema.events import DeadLetter, OrderEvent
from streams.schema.fields import LINE_FIELDS, convert_lines
from streams.schema.items import ItemUpdate, decode_item_update
from streams.schema.record import (
    EncodedOrder,
    MergeOptions,
    OrderRecord,
    OrderVersion,
    Refund,
    WriteMode,
    encode_record,
)
from streams.schema.status import TEST_FLAG_VALUES, is_cancelled_status
from streams.schema.validation import DECODE_ERRORS, decode_or_raise, describe_decode_error, parse_time

_MAX_DEAD_LETTER_LINES = 100


class _TopicEvent(OrderEvent):
    """An event with the MergeOptions that an import passes to the workers through the orders topic."""

    cobuy_from_table: bool = False
    cobuy_replace_time: int = 0


_decode_event = msgspec.json.Decoder(_TopicEvent, strict=False).decode


@dataclass
class DecodedBatch:
    events: list[bytes] = field(default_factory=list)  # the JSON of the valid events, including any unknown fields
    orders: list[EncodedOrder] = field(default_factory=list)  # one per event
    record_indices: list[int] = field(default_factory=list)  # of the record that each event comes from
    rejected_indices: set[int] = field(default_factory=set)  # of the records that have a dead letter
    dead_letters: list[DeadLetter] = field(default_factory=list)


@dataclass(frozen=True)
class EventDecoder:
    time_zone: str  # of times without a UTC offset
    unframe: Callable[[bytes], bytes] | None = None  # converts a record in Schema Registry framing to JSON

    def decode_batch(
        self, records: Iterable[bytes | None], get_source: Callable[[int], str], mode: WriteMode = "event"
    ) -> DecodedBatch:
        """Decode order events. `get_source(index)` describes the origin of a record, for its dead letters.

        Each order is encoded immediately, while its objects are still in the CPU cache, which halves the cost.
        """
        zone, max_time, batch = ZoneInfo(self.time_zone), get_max_event_time(), DecodedBatch()
        default_options = MergeOptions(is_from_table=mode == "table")

        def add_event(index: int, event: _TopicEvent, document: bytes) -> None:
            if (order := _to_order_record(event, zone, max_time)) is None:
                return
            options = default_options
            if event.updated_at or event.lines_only or event.cobuy_from_table or event.cobuy_replace_time:
                options = _build_merge_options(event, order, default_options, max_time)
            if mode == "replace":  # each order gets its own time, so that the last record of an order wins
                options = replace(options, replace_time=max_time - DAY + len(batch.orders))
            batch.orders.append((order.order_id.encode(), encode_record(order), options))
            batch.events.append(document)
            batch.record_indices.append(index)

        def add_dead_letter(index: int, error: DataError, document: bytes | None) -> None:
            batch.dead_letters.append(DeadLetter(str(error), get_source(index), _extract_known_fields(document)))
            batch.rejected_indices.add(index)

        for index, record in enumerate(records):
            try:
                record = self._to_json(record)
                add_event(index, _decode_event(record), record)
            except DataError as error:
                add_dead_letter(index, error, record)
            except DECODE_ERRORS as decode_error:
                for converted in _convert_invalid_record(record or b"", decode_error):
                    if isinstance(converted, DataError):
                        add_dead_letter(index, converted, record)
                        continue
                    try:
                        add_event(index, decode_or_raise(_decode_event, converted), converted)
                    except DataError as error:
                        add_dead_letter(index, error, converted)
        return batch

    def decode_item_update(self, record: bytes | None) -> ItemUpdate:
        """Decode one item update, or raise DataError."""
        if not record:
            raise DataError('the record is empty; to withdraw an item, send it with "available": false')
        return decode_item_update(self._to_json(record))

    def _to_json(self, record: bytes | None) -> bytes:
        if not record:
            raise DataError('the record is empty; to withdraw an order, send it with "status": "cancelled"')
        if len(record) > limits.MAX_RECORD_BYTES:
            raise DataError(f"the record is over the limit of {limits.MAX_RECORD_BYTES} bytes")
        if record[0] != 0:  # Schema Registry framing starts with a zero byte
            return record
        if self.unframe is None:
            raise DataError("the record looks framed for a Schema Registry; set schema_registry")
        return self.unframe(record)


def encode_topic_event(document: bytes, options: MergeOptions) -> bytes:
    """Return a valid JSON event with `options`, and without its unknown fields, which may hold personal data."""
    event = _decode_event(document)
    event.cobuy_from_table, event.cobuy_replace_time = options.is_from_table, options.replace_time
    return msgspec.json.encode(event)


def _convert_invalid_record(record: bytes, error: Exception) -> Sequence[bytes | DataError]:
    """Convert a record that is not an OrderEvent from another platform's format. Each invalid part is a DataError."""
    try:
        events = convert_external_event(record) if isinstance(error, msgspec.ValidationError) else None
    except DataError as conversion_error:
        return [conversion_error]
    return [DataError(describe_decode_error(error))] if events is None else events


def _build_merge_options(event: _TopicEvent, order: OrderRecord, defaults: MergeOptions, max_time: int) -> MergeOptions:
    if not 0 <= event.cobuy_replace_time <= max_time:
        raise DataError("cobuy_replace_time: only cobuy may set this field")
    is_lines_only = bool(event.lines_only and order.version and not order.version.cancelled)
    is_from_table = defaults.is_from_table or event.cobuy_from_table
    return MergeOptions(event.updated_at is not None, is_lines_only, is_from_table, event.cobuy_replace_time)


def _to_order_record(event: OrderEvent, zone: ZoneInfo, max_time: int) -> OrderRecord | None:
    """Return None for a test refund. A test order is a cancellation, so that it withdraws a stored version."""
    order_id, time = str(event.order_id), parse_time("time", event.time, zone, max_time)
    updated_at = time if event.updated_at is None else parse_time("updated_at", event.updated_at, zone, max_time)
    is_test = event.test is not None and event.test in TEST_FLAG_VALUES
    if event.refund_id is None and (is_test or (event.status and is_cancelled_status(event.status))):
        return OrderRecord(order_id, OrderVersion(updated_at, True, time, None, None, None, []), [])
    if is_test:
        return None
    if not event.lines:
        raise DataError("lines: an order or a refund needs at least one")
    lines = convert_lines(event.lines)
    if event.refund_id is not None:
        refunded = sorted((item_id, abs(quantity)) for item_id, quantity, *_ in lines)
        return OrderRecord(order_id, None, [Refund(str(event.refund_id), updated_at, refunded)])
    community = None if event.community is None else str(event.community) or None
    region = None if event.region is None else str(event.region) or None
    currency = event.currency.upper() if event.currency else None
    return OrderRecord(order_id, OrderVersion(updated_at, False, time, community, region, currency, lines), [])


def _extract_known_fields(record: bytes | None) -> dict[str, object] | None:
    """Return what a dead letter may keep of `record`: the truncated scalar values of the fields in the schema."""
    try:
        document = msgspec.json.decode(record or b"")
    except DECODE_ERRORS:
        return None
    fields = _select_scalars(document, OrderEvent.__struct_fields__)
    if isinstance(document, dict) and isinstance(document.get("lines"), list):
        fields["lines"] = [_select_scalars(line, LINE_FIELDS) for line in document["lines"][:_MAX_DEAD_LETTER_LINES]]
    return fields or None


def _select_scalars(document: object, names: Iterable[str]) -> dict[str, object]:
    """Numbers that overflow 64 bits become strings, because MessagePack cannot encode them."""
    values = {name: document.get(name) for name in names} if isinstance(document, dict) else {}
    return {
        name: str(value)[: limits.MAX_ID_LENGTH] if isinstance(value, str) or abs(value) >= 2**63 else value
        for name, value in values.items()
        if isinstance(value, str | int | float)
    }
