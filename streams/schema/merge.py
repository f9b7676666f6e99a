"""Merges an incoming record of an order into the stored one.

A later `updated_at` wins. Where that cannot decide, a version that the order never had is a correction, and wins by
arrival. The record keeps digests of the versions that it superseded, so that their redelivery changes nothing.
"""

from hashlib import blake2b
from typing import Literal

import msgspec
from msgspec.structs import replace

from streams.common.time import DAY, SECOND, get_max_event_time
from streams.schema.record import (
    MergeOptions,
    OrderHistory,
    PackedOrderRecord,
    PackedOrderVersion,
    PackedRecordWithHistory,
    Refund,
    decode_packed_record,
)

MAX_DIGEST_COUNT = 32  # per order; a version that was superseded before these counts as a new correction
_DAYLIGHT_SAVING_SHIFT = 3_600 * SECOND

type MergeOutcome = Literal["new", "changed", "unchanged", "outdated"]
OUTCOMES_BY_PRIORITY: tuple[MergeOutcome, ...] = ("new", "changed", "outdated", "unchanged")

_EMPTY_HISTORY = OrderHistory()
_encode = msgspec.msgpack.Encoder().encode
_split_lines = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def merge_records(stored: bytes | None, incoming: bytes, options: MergeOptions) -> tuple[bytes, MergeOutcome]:
    """Return the record that replaces `stored`, and what `incoming` did to the order's content."""
    if not (options.is_lines_only or options.replace_time):
        if stored is None:
            return incoming, "new"
        if stored == incoming:
            return stored, "unchanged"
    record = decode_packed_record(incoming)
    old_record = PackedOrderRecord(record.order_id, None, []) if stored is None else decode_packed_record(stored)
    merge = _RecordMerge(old_record, _get_history(record), options)
    outcomes = [merge.merge_version(record.version)] if record.version else []
    outcomes += map(merge.merge_refund, record.refunds)
    outcome = min(outcomes or OUTCOMES_BY_PRIORITY[-1:], key=OUTCOMES_BY_PRIORITY.index)
    return merge.encode_record(), "new" if stored is None else outcome


class _RecordMerge:
    """The state of a stored record while the parts of one incoming record are merged into it."""

    def __init__(self, stored: PackedOrderRecord, incoming_history: OrderHistory, options: MergeOptions) -> None:
        self._order_id, self._version, self._history = stored.order_id, stored.version, _get_history(stored)
        self._refunds = {refund.refund_id: refund for refund in stored.refunds}
        self._incoming_history, self._options, self._max_time = incoming_history, options, get_max_event_time()
        self._is_new_replacement = options.replace_time > self._history.replace_time

    def merge_version(self, new: PackedOrderVersion) -> MergeOutcome:
        old, history, options = self._version, self._history, self._options
        is_provisional = options.is_lines_only or self._incoming_history.is_provisional
        if old is None:
            self._version, history.is_provisional = new, is_provisional
            return "new"
        is_dated = not options.is_lines_only and (options.has_updated_at or _is_dated(new))
        if options.is_lines_only and not old.cancelled:
            new, is_provisional = _fill_header(new, old), history.is_provisional
        elif history.is_provisional and self._is_late_original(old, new):
            self._version, history.is_provisional = _fill_header(old, new), False
            self._add_digest(old)
            self._add_digest(new)
            return "unchanged" if self._version == old else "changed"
        has_same_content = old.cancelled if new.cancelled else new.time == old.time and _has_same_sale(old, new)
        if new == old or not self._should_replace_version(old, new, is_dated):
            if new.cancelled and not (new == old or is_dated or options.is_restored or self._has_digest(new)):
                self._add_digest(new)  # otherwise its redelivery would win after the order is revived
            return "unchanged" if has_same_content else "outdated"
        # An order whose versions `updated_at` alone puts in sequence needs no history.
        is_sequential = is_dated and _is_dated(old) and new.updated_at > old.updated_at and new.time == old.time
        if not options.is_restored and (history.revision or options.replace_time or not is_sequential):
            self._add_digest(old)
            if _is_dated(old) and old.updated_at <= self._max_time and (options.replace_time or not is_dated):
                history.min_updated_at = max(history.min_updated_at, old.updated_at)
        self._version, history.is_provisional = new, is_provisional
        return "unchanged" if has_same_content else "changed"

    def merge_refund(self, new: Refund) -> MergeOutcome:
        old = self._refunds.get(new.refund_id)
        has_same_content = old is not None and old.lines == new.lines
        if old is not None:
            if not self._should_replace_refund(old, new):
                return "unchanged" if has_same_content else "outdated"
            if new != old and not self._options.is_restored:
                self._add_digest(old)
        self._refunds[new.refund_id] = new
        return "unchanged" if has_same_content else "changed"

    def encode_record(self) -> bytes:
        """Encode the merged record. It has the layout of format 1 unless it has a history."""
        history = self._history
        if self._incoming_history != _EMPTY_HISTORY:
            history = _merge_histories(history, self._incoming_history)
        history.replace_time = max(history.replace_time, self._options.replace_time)
        fields = self._order_id, self._version, sorted(self._refunds.values())
        if history == _EMPTY_HISTORY:
            return _encode(PackedOrderRecord(*fields))
        del history.digests[:-MAX_DIGEST_COUNT]
        return _encode(PackedRecordWithHistory(*fields, history))

    def _should_replace_version(self, old: PackedOrderVersion, new: PackedOrderVersion, is_dated: bool) -> bool:
        """`is_dated` is whether the event of `new` stated an `updated_at`."""
        if old.cancelled and self._options.is_lines_only:
            return False
        if (decision := self._compare_histories(old, new)) is not None:
            return decision
        if self._options.is_restored:
            return self._should_restore_version(old, new)
        old_updated_at, is_future = max(old.updated_at, self._history.min_updated_at), self._is_future(old)
        if old.cancelled and not new.cancelled:  # a cancellation in the future counts as one of a day ago
            return is_dated and new.updated_at > (self._max_time - 2 * DAY if is_future else old_updated_at)
        if is_future or self._is_time_correction(old, new, is_dated):
            return True
        if new.cancelled and not is_dated:
            return not old.cancelled
        if not (is_dated or _is_dated(old)):
            return self._options.is_from_table or new.updated_at >= old.updated_at
        return new.updated_at >= old_updated_at

    def _should_restore_version(self, old: PackedOrderVersion, new: PackedOrderVersion) -> bool:
        """The arrival of a backup says nothing about its age, so `old` stays unless `new` is provably later."""
        history, incoming = self._history, self._incoming_history
        if self._is_future(old) != self._is_future(new):
            return self._is_future(old)
        if incoming.revision > history.revision and _is_dated(old) and old.updated_at < incoming.min_updated_at:
            return True
        if not (new.cancelled or _is_dated(new) or (_is_dated(old) and not old.cancelled)):
            return False
        old_rank = max(old.updated_at, history.min_updated_at), old.cancelled
        new_rank = max(new.updated_at, incoming.min_updated_at), new.cancelled
        return new_rank > old_rank and not self._is_time_correction(old, new, _is_dated(new))

    def _should_replace_refund(self, old: Refund, new: Refund) -> bool:
        if (decision := self._compare_histories(old, new)) is not None:
            return decision
        options = self._options
        if max(old.updated_at, new.updated_at) > self._max_time:
            return new.updated_at <= self._max_time
        if options.is_restored:
            return new.updated_at > old.updated_at
        return new.updated_at >= old.updated_at or (options.is_from_table and not options.has_updated_at)

    def _compare_histories(self, old: PackedOrderVersion | Refund, new: PackedOrderVersion | Refund) -> bool | None:
        """Return whether `new` replaces `old`, or None if their times must decide."""
        if self._options.replace_time:
            return self._is_new_replacement
        incoming = self._incoming_history  # empty, unless the record comes from a backup
        if incoming.revision > self._history.revision and (
            len(incoming.digests) == MAX_DIGEST_COUNT or _compute_digest(old) in incoming.digests
        ):
            return True
        return False if self._has_digest(new) else None

    def _is_time_correction(self, old: PackedOrderVersion, new: PackedOrderVersion, is_dated: bool) -> bool:
        """Return whether `new` is `old` with both of its times shifted, as by another time zone."""
        is_from_table = self._options.is_from_table
        if new.cancelled or new.time == old.time or not _has_same_sale(old, new):
            return False
        if is_dated and not (_is_dated(new) or is_from_table):
            return False  # the sender sets both times to the time of each change
        shift_difference = abs((new.updated_at - old.updated_at) - (new.time - old.time))
        return shift_difference == 0 or (is_dated and is_from_table and shift_difference == _DAYLIGHT_SAVING_SHIFT)

    def _is_late_original(self, update: PackedOrderVersion, new: PackedOrderVersion) -> bool:
        """Return whether `new` is the order to which the provisional `update` belongs."""
        is_plain_event = not (self._options.replace_time or self._options.is_restored)
        return is_plain_event and not new.cancelled and new.updated_at <= update.updated_at

    def _is_future(self, version: PackedOrderVersion) -> bool:
        """Formats 1 and 2 stored such versions, which no valid event could otherwise supersede."""
        return max(version.time, version.updated_at) > self._max_time

    def _has_digest(self, part: PackedOrderVersion | Refund) -> bool:
        return bool(self._history.digests) and _compute_digest(part) in self._history.digests

    def _add_digest(self, superseded: PackedOrderVersion | Refund) -> None:
        history, digest = self._history, _compute_digest(superseded)
        history.digests = [*(other for other in history.digests if other != digest), digest]
        history.revision += 1


def _get_history(record: PackedOrderRecord) -> OrderHistory:
    return record.history if isinstance(record, PackedRecordWithHistory) else OrderHistory()


def _merge_histories(stored: OrderHistory, restored: OrderHistory) -> OrderHistory:
    older, newer = sorted((restored, stored), key=lambda history: history.revision)
    return OrderHistory(
        [digest for digest in older.digests if digest not in newer.digests] + newer.digests,
        newer.revision,
        max(older.min_updated_at, newer.min_updated_at),
        max(older.replace_time, newer.replace_time),
        stored.is_provisional,
    )


def _is_dated(version: PackedOrderVersion) -> bool:
    """Return whether `version` is known to have stated an `updated_at`, whose default is `time`."""
    return version.updated_at != version.time


def _has_same_sale(old: PackedOrderVersion, new: PackedOrderVersion) -> bool:
    """Return whether the versions differ at most in their times and in the sequence of their lines."""
    if replace(new, time=old.time, updated_at=old.updated_at, lines=old.lines) != old:
        return False
    return old.lines == new.lines or (
        len(old.lines) == len(new.lines)
        and sorted(map(bytes, _split_lines(old.lines))) == sorted(map(bytes, _split_lines(new.lines)))
    )


def _fill_header(version: PackedOrderVersion, source: PackedOrderVersion) -> PackedOrderVersion:
    """Return `version` with the time of `source`, and with each label of `source` that it lacks."""
    labels = {name: getattr(version, name) or getattr(source, name) for name in ("community", "region", "currency")}
    return replace(version, time=source.time, **labels)


def _compute_digest(part: PackedOrderVersion | Refund) -> bytes:
    return blake2b(_encode(part), digest_size=8).digest()
