"""Decodes posted bodies and writes them durably. Decoding holds the GIL, so a large body goes to a child process."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Annotated

import msgspec

from cobuy.config.settings import Settings
from cobuy.operations.rule_store import MerchandisingRuleStore
from cobuy.runtime.ingest_ipc import SocketWriter
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import FOREGROUND_NICENESS, OnDemandWorker
from streams.aggregates.overrides import ITEM_OUTCOMES
from streams.common import limits
from streams.ingest.client import ORDER_OUTCOMES, IngestClient
from streams.kafka.writer import KafkaWriter
from streams.schema.events import DeadLetter, OrderEvent
from streams.schema.items import decode_items_body
from streams.schema.validation import decode_or_raise

MAX_INLINE_BODY_BYTES = 32 << 10  # decoded in about the time of one lookup

_RECORD_LIMIT = msgspec.Meta(max_length=limits.MAX_REQUEST_RECORDS)
OrdersBody = OrderEvent | Annotated[list[OrderEvent], _RECORD_LIMIT]
_split_records = msgspec.json.Decoder(Annotated[list[msgspec.Raw], _RECORD_LIMIT]).decode


class Receipt(msgspec.Struct, omit_defaults=True):
    """The response to a write."""

    accepted: int
    rejected: list[DeadLetter]
    detail: str | None = None  # the first reason, if nothing was accepted
    new: Annotated[int, msgspec.Meta(description="Orders that were not stored yet")] | None = None
    changed: Annotated[int, msgspec.Meta(description="Stored orders or items that the write changed")] | None = None
    unchanged: Annotated[int, msgspec.Meta(description="Orders or items that were stored as sent")] | None = None
    outdated: Annotated[int, msgspec.Meta(description="Orders or items whose stored version is newer")] | None = None
    queued: Annotated[int, msgspec.Meta(description="With Kafka: orders or items of unknown outcome")] | None = None


class WriteRequestHandler:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._worker = OnDemandWorker(_create_client, settings, "write handler", FOREGROUND_NICENESS)
        # In a process too, because reading the rules replays a write-ahead log or the catalog topic.
        self.rule_store = OnDemandWorker(_create_rule_store, settings, "rule store", FOREGROUND_NICENESS)

    @cached_property
    def _client(self) -> IngestClient:
        return _create_client(self._settings)

    async def write_orders(self, body: bytes, source: str) -> Receipt:
        """Write one order event or a list. `source` names the request in dead letters."""
        return await self._dispatch_write(_write_orders, body, source)

    async def write_items(self, body: bytes) -> Receipt:
        return await self._dispatch_write(_write_items, body)

    def close(self) -> None:
        self._worker.close()
        self.rule_store.close()

    async def _dispatch_write(self, write: Callable[..., Receipt], body: bytes, *arguments: str) -> Receipt:
        if len(body) <= MAX_INLINE_BODY_BYTES:
            return await asyncio.to_thread(write, self._client, body, *arguments)
        return await self._worker.call_async(write, body, *arguments)


def _create_client(settings: Settings) -> IngestClient:
    shop = ShopContext(settings)
    return shop.create_ingest_client(KafkaWriter(shop.kafka) if shop.kafka else SocketWriter(settings.data))


def _create_rule_store(settings: Settings) -> MerchandisingRuleStore:
    client = _create_client(settings)
    return MerchandisingRuleStore(ShopContext(settings), lambda: nullcontext(client))


def _write_orders(client: IngestClient, body: bytes, source: str) -> Receipt:
    if body.lstrip().startswith(b"["):
        records = [bytes(record) for record in decode_or_raise(_split_records, body)]
        report = client.submit_orders(records, lambda index: f"{source}, order {index + 1}")
    else:
        report = client.submit_orders([body], source)
    detail = report.dead_letters[0].reason if report.dead_letters and not report.accepted_count else None
    is_queued = isinstance(client.writer, KafkaWriter)
    counts = {name: report.outcome_counts[name] for name in ORDER_OUTCOMES if (name == "queued") == is_queued}
    return Receipt(report.accepted_count, report.dead_letters, detail, **counts)


def _write_items(client: IngestClient, body: bytes) -> Receipt:
    updates = decode_items_body(body)
    outcome_counts = client.write_item_updates(updates)
    outcomes = ("queued",) if isinstance(client.writer, KafkaWriter) else ITEM_OUTCOMES
    return Receipt(len(updates), [], None, **{name: outcome_counts[name] for name in outcomes})
