"""The ledger and catalog topics as a change feed, for servers and backups."""

from collections.abc import Iterator, Mapping

from confluent_kafka import Message

from streams.aggregates.overrides import CatalogOverrides, decode_topic_records, merge_overrides
from streams.ingest.feed import FeedUpdate
from streams.kafka.admin import Partition
from streams.kafka.config import KafkaConfig
from streams.kafka.provisioning import prepare_topics
from streams.kafka.reader import PartitionReader, get_last_values, read_to_end
from streams.kafka.topics import Topics
from streams.schema.record import SHARD_COUNT


class KafkaChangeFeed:
    """A `ChangeFeed` of the whole catalog topic, and of the ledger from a snapshot's `offsets` (by shard).

    An override may be older than one in an earlier update, so combine them with `merge_overrides`.
    """

    def __init__(self, kafka: KafkaConfig, offsets: Mapping[int, int]) -> None:
        self._topics = kafka.topics
        self._reader = PartitionReader(kafka, _get_start_offsets(kafka.topics, offsets))
        self.caught_up = False

    def poll(self, timeout: float) -> list[FeedUpdate]:
        """Return the next updates. Raises the errors of `PartitionReader.poll`."""
        records = self._reader.poll(timeout)
        self.caught_up = self._reader.is_caught_up
        return [_build_update(self._topics, records)] if records else []

    def close(self) -> None:
        self._reader.close()


def read_ledger(kafka: KafkaConfig) -> Iterator[FeedUpdate]:
    """Yield all order records and catalog overrides. With `skip_lost_records`, deleted ones are not an error."""
    prepare_topics(kafka)
    start_offsets = _get_start_offsets(kafka.topics, {})
    for records in read_to_end(kafka, start_offsets, allow_deleted_start=kafka.settings.skip_lost_records):
        yield _build_update(kafka.topics, records)


def _get_start_offsets(topics: Topics, shard_offsets: Mapping[int, int]) -> dict[Partition, int]:
    ledger_offsets = {(topics.ledger, shard): shard_offsets.get(shard, 0) for shard in range(SHARD_COUNT)}
    return ledger_offsets | {(topics.catalog, 0): 0}


def _build_update(topics: Topics, records: list[Message]) -> FeedUpdate:
    order_records = get_last_values([record for record in records if record.topic() == topics.ledger])
    catalog_records = get_last_values([record for record in records if record.topic() == topics.catalog])
    overrides = CatalogOverrides()
    merge_overrides(overrides, decode_topic_records(catalog_records))
    return FeedUpdate(list(order_records.values()), overrides, records[0].timestamp()[1] / 1000)
