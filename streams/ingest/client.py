"""The write API for imports and HTTP requests: validate in this process, then pass the batch to a writer."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import polars as pl
from msgspec import Struct

from streams.aggregates.overrides import (
    CatalogOverrides,
    demote_unversioned,
    encode_item_defaults,
    encode_item_updates,
    encode_regions,
    encode_rule,
)
from streams.ingest.decoder import DecodedBatch, EventDecoder
from streams.schema.events import DeadLetter
from streams.schema.items import ItemUpdate
from streams.schema.merge import OUTCOMES_BY_PRIORITY
from streams.schema.record import EncodedOrder, MergeOptions, WriteMode, decode_record, encode_order

ORDER_OUTCOMES = ("new", "changed", "unchanged", "outdated", "queued")  # queued: on Kafka, and not merged yet
_OUTCOME_RANKS = {outcome: rank for rank, outcome in enumerate((*OUTCOMES_BY_PRIORITY, "queued"))}


class WriteBatch(Struct, array_like=True):
    """The changes of one durable write."""

    orders: list[EncodedOrder] = []
    overrides: CatalogOverrides = {}
    dead_letters: list[DeadLetter] = []


class WriteResult(NamedTuple):
    dead_letters: list[DeadLetter]  # of the orders that the order store or Kafka rejected
    outcomes: Sequence[str]  # for each order of the batch: one of ORDER_OUTCOMES, or "rejected"
    item_outcome_counts: Counter[str] | None = None  # by ITEM_OUTCOMES; None if they are not known yet


class OrderWriteReport(NamedTuple):
    accepted_count: int  # the records that were not rejected completely
    dead_letters: list[DeadLetter]
    outcome_counts: Counter[str]  # by ORDER_OUTCOMES; an order counts once for each record that it is in


class BatchWriter(Protocol):
    def write(self, batch: WriteBatch, events: list[bytes] | None = None) -> WriteResult:
        """Write `batch` durably.

        `events` has the JSON from which each of `batch.orders` was decoded.
        """


@dataclass(frozen=True)
class IngestClient:
    decoder: EventDecoder
    writer: BatchWriter
    dead_letter_location: str  # the file or topic of rejected records, for messages to the user

    def submit_orders(
        self, records: list[bytes], source: str | Callable[[int], str], mode: WriteMode = "event"
    ) -> OrderWriteReport:
        """Write orders, cancellations and refunds.

        `source` describes where the records come from, or gives that description for an index into `records`.
        """
        decoded = self.decoder.decode_batch(records, (lambda _: source) if isinstance(source, str) else source, mode)
        result = self.writer.write(WriteBatch(decoded.orders, dead_letters=decoded.dead_letters), decoded.events)
        return _build_report(len(records), decoded, result)

    def write_orders(self, records: list[bytes], source: str | Callable[[int], str]) -> list[DeadLetter]:
        """Like `submit_orders`, but return only the dead letters."""
        return self.submit_orders(records, source).dead_letters

    def restore_orders(self, records: Iterable[bytes]) -> list[DeadLetter]:
        """Merge the encoded order `records` of a backup, and return a dead letter for each one that is rejected."""
        options = MergeOptions(is_restored=True)
        orders = [encode_order(decode_record(record), options) for record in records]
        return self.writer.write(WriteBatch(orders)).dead_letters

    def write_dead_letters(self, dead_letters: list[DeadLetter]) -> None:
        self.writer.write(WriteBatch(dead_letters=dead_letters))

    def write_item_updates(self, updates: list[ItemUpdate]) -> Counter[str]:
        """Return the number of distinct items with each of ITEM_OUTCOMES or, with Kafka, the number "queued"."""
        result = self.writer.write(WriteBatch(overrides=encode_item_updates(updates, self.decoder.time_zone)))
        return result.item_outcome_counts or Counter(queued=len({str(update.item_id) for update in updates}))

    def write_item_defaults(self, updates: list[ItemUpdate]) -> None:
        """Like `write_item_updates`, but only for the fields that no earlier update has set or unset."""
        self.writer.write(WriteBatch(overrides=encode_item_defaults(updates)))

    def write_rule(self, rule_id: str, rule: object | None) -> None:
        """Store a merchandising `rule` as JSON, or delete it if it is None."""
        self.writer.write(WriteBatch(overrides=encode_rule(rule_id, rule)))

    def restore_overrides(self, overrides: CatalogOverrides) -> None:
        """Merge the `overrides` of a backup. One that has no version applies only if its key has no value."""
        self.writer.write(WriteBatch(overrides=demote_unversioned(overrides)))

    def write_regions(self, regions: pl.DataFrame) -> None:
        """Write a table of `region`, `latitude` and `longitude`."""
        self.writer.write(WriteBatch(overrides=encode_regions(regions)))


def _build_report(record_count: int, decoded: DecodedBatch, result: WriteResult) -> OrderWriteReport:
    """A Shopify order and the refunds that it embeds count as one order, with the most significant outcome."""
    dead_letters = decoded.dead_letters + result.dead_letters
    if not dead_letters and len(set(decoded.record_indices)) == len(decoded.orders):
        return OrderWriteReport(record_count, [], Counter(result.outcomes))
    outcomes, rejected_indices = dict[tuple[int, bytes], str](), set(decoded.rejected_indices)
    for index, (order_id, *_), outcome in zip(decoded.record_indices, decoded.orders, result.outcomes, strict=True):
        if outcome == "rejected":
            rejected_indices.add(index)
        else:
            previous = outcomes.get((index, order_id), outcome)
            outcomes[index, order_id] = min(previous, outcome, key=_OUTCOME_RANKS.__getitem__)
    rejected_count = len(rejected_indices - {index for index, _ in outcomes})
    return OrderWriteReport(record_count - rejected_count, dead_letters, Counter(outcomes.values()))
