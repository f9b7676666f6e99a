"""The stored order record: the merged state of one order.

A decoded event is an order record too. `streams.schema.merge` merges it into the stored one.
"""

from collections.abc import Callable
from typing import Literal
from zlib import crc32

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from streams.schema.fields import OrderLine, trim_line

SHARD_COUNT = 12

WriteMode = Literal["event", "table", "replace"]  # see `is_from_table` and `replace_time` of MergeOptions


class MergeOptions(Struct, array_like=True, frozen=True, gc=False):
    """What the merge must know about an incoming record, besides its content. It is not stored with the record."""

    has_updated_at: bool = False  # the event stated one, possibly equal to its `time`
    is_lines_only: bool = False  # the event's `lines_only`
    is_from_table: bool = False  # a table has the current state of an order, so new content wins at any `time`
    replace_time: int = 0  # if not 0, the record wins unconditionally, but only once: the wall clock of the request
    is_restored: bool = False  # the record comes from a backup


EncodedOrder = tuple[bytes, bytes, MergeOptions]  # the order id, the encoded incoming record, and how to merge it


class _OrderHeader(Struct, array_like=True, gc=False):
    updated_at: int
    cancelled: bool
    time: int
    community: str | None
    region: str | None
    currency: str | None


class OrderVersion(_OrderHeader):
    lines: list[OrderLine]  # or, in a record that is about to be encoded, the result of `convert_lines`


class PackedOrderVersion(_OrderHeader):
    lines: Raw  # the MessagePack encoding of a list of OrderLine


class Refund(Struct, array_like=True, gc=False, order=True):
    refund_id: str
    updated_at: int
    lines: list[tuple[str, int]]  # item id and quantity


class OrderRecord(Struct, array_like=True, gc=False, tag=1):  # the tag is the format version
    order_id: str
    version: OrderVersion | None  # None while only refunds have arrived
    refunds: list[Refund]  # sorted by id


class PackedOrderRecord(Struct, array_like=True, gc=False, tag=1):
    """An OrderRecord whose lines are left encoded, which is much faster to decode."""

    order_id: str
    version: PackedOrderVersion | None
    refunds: list[Refund]


class OrderHistory(Struct, array_like=True, gc=False):
    digests: list[bytes] = []  # of superseded versions and refunds, oldest first
    revision: int = 0  # counts the corrections, so that two backups of an order can be ordered
    min_updated_at: int = 0  # of a version that was superseded regardless of its `updated_at`; earlier ones lose
    replace_time: int = 0  # the latest `MergeOptions.replace_time`
    is_provisional: bool = False  # only `lines_only` versions have arrived, so the order's time is not known yet


class RecordWithHistory(OrderRecord, tag=3):
    history: OrderHistory


class PackedRecordWithHistory(PackedOrderRecord, tag=3):
    history: OrderHistory


AnyPackedRecord = PackedOrderRecord | PackedRecordWithHistory  # a decoder needs the type of each tag

_encode = msgspec.msgpack.Encoder().encode
decode_record: Callable[[bytes], OrderRecord] = msgspec.msgpack.Decoder(OrderRecord | RecordWithHistory).decode
decode_packed_record: Callable[[bytes], PackedOrderRecord] = msgspec.msgpack.Decoder(AnyPackedRecord).decode


def encode_record(record: OrderRecord) -> bytes:
    """Encode `record` canonically.

    Duplicates and superseded versions are detected by the encoded bytes. Adding a line field therefore must not
    change the encoding of the records that do not use it.
    """
    if (version := record.version) and version.lines and type(version.lines[0]) is OrderLine:
        record = replace(record, version=replace(version, lines=[trim_line(astuple(line)) for line in version.lines]))
    return _encode(record)


def encode_order(record: OrderRecord, options: MergeOptions) -> EncodedOrder:
    return record.order_id.encode(), encode_record(record), options


def get_shard(order_id: bytes) -> int:
    return crc32(order_id) % SHARD_COUNT
