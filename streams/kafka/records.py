"""Builds the Kafka records that both `KafkaWriter` and the ingest worker produce."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from streams.kafka.topics import Topics
from streams.schema.events import DeadLetter
from streams.schema.record import EncodedOrder, get_shard

log = logging.getLogger(__name__)

ANY_PARTITION = -1
SHORT_TEXT_LENGTH = 200  # characters in each field of a shortened dead letter


class ProducerRecord(NamedTuple):
    """The positional arguments of `Producer.produce`."""

    topic: str
    value: bytes | None
    key: bytes | None = None
    partition: int = ANY_PARTITION


def build_shard_records(topics: Topics, orders: Iterable[EncodedOrder]) -> list[ProducerRecord]:
    """Return records that forward each of `orders` to the worker that owns its shard."""
    return [ProducerRecord(topics.shards, record, None, get_shard(order_id)) for order_id, record in orders]


def build_dead_letter_record(topics: Topics, dead_letter: DeadLetter) -> ProducerRecord:
    return ProducerRecord(topics.dead_letters, msgspec.json.encode(dead_letter), None, 0)


def create_order_dead_letter(order_id: bytes, topic: str, cause: str) -> DeadLetter:
    return DeadLetter(f"{topic} cannot store the order: {cause}", topic, {"order_id": order_id.decode()})


def shorten_dead_letter(dead_letter: DeadLetter) -> DeadLetter:
    """Return `dead_letter` with truncated texts, and with only the order id of its record."""
    order_id = (dead_letter.record or {}).get("order_id")
    record = None if order_id is None else {"order_id": order_id}
    return DeadLetter(dead_letter.reason[:SHORT_TEXT_LENGTH], dead_letter.source[:SHORT_TEXT_LENGTH], record)


def log_dropped_dead_letter(topic: str, dead_letter: DeadLetter) -> None:
    log.error("%s cannot store this dead letter; check its settings: %s", topic, shorten_dead_letter(dead_letter))


def format_source(topic: str | None, partition: int | None, offset: int | None) -> str:
    """Return the `source` of the dead letter for a consumed record."""
    return f"{topic} partition {partition} offset {offset}"
