"""The storage handles of one shop, built from its settings."""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property

from cobuy.config.settings import Settings
from cobuy.runtime.ingest_ipc import SocketWriter, connect_ingest_socket
from cobuy.runtime.stored_rules import store_rules
from models.registry.artifact import Release
from models.registry.releases import ReleaseRegistry
from streams.common.errors import ConfigError, InsufficientDataError, UnavailableError
from streams.embedded.writer import get_dead_letter_path, open_local_writer
from streams.ingest.client import BatchWriter, IngestClient
from streams.ingest.decoder import EventDecoder
from streams.kafka.config import KafkaConfig
from streams.kafka.import_writer import ImportWriter
from streams.kafka.provisioning import prepare_topics
from streams.snapshot.loader import load_snapshot
from streams.snapshot.snapshot import Snapshot
from streams.storage.object_store import ObjectStore
from streams.storage.state import open_state_reader

DEMO_MARKER_FILE_NAME = "demo"  # in a data directory that must not receive real orders
SECRET_PATH = "secret"  # in the object store


class ShopContext:
    """Opens each handle at its first use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.kafka = KafkaConfig(settings.brokers, settings.kafka) if settings.brokers else None

    @cached_property
    def object_store(self) -> ObjectStore:
        return ObjectStore(self.settings.store or str(self.settings.data / "store"))

    @cached_property
    def registry(self) -> ReleaseRegistry:
        return ReleaseRegistry(self.object_store)

    @cached_property
    def decoder(self) -> EventDecoder:
        time_zone, url = self.settings.rules.time_zone, self.settings.schema_registry
        if url is None:
            return EventDecoder(time_zone)
        from streams.adapters.schema_registry import SchemaRegistryDecoder  # an optional dependency

        return EventDecoder(time_zone, SchemaRegistryDecoder(url.get_secret_value()).decode_record)

    def load_snapshot(self, *, require_all_shards: bool = True) -> Snapshot:
        """Combine the shards in the data directory with those that other workers have published."""
        object_store = self.object_store if self.settings.store else None
        state = open_state_reader(self.settings.data)
        return load_snapshot(state, object_store, self.settings.rules, require_all_shards=require_all_shards)

    def require_release(self, job_name: str) -> Release:
        """Return the live release of `job_name`, or raise an error that says why there is none."""
        if release := self.registry.load_live_release(job_name):
            return release
        reason = self.registry.read_last_run(job_name).error_message or f"run `cobuy train {job_name}`"
        raise InsufficientDataError(f"there is no {job_name} release yet: {reason}")

    def get_secret(self) -> bytes:
        """Return the shop's key for hashes that must be equal in every import. The first call creates it."""
        self.object_store.put_private(SECRET_PATH, secrets.token_bytes())
        return self.object_store.get(SECRET_PATH) or b""

    @contextmanager
    def open_ingest_client(self, *, allow_demo: bool = False) -> Iterator[IngestClient]:
        """Write through Kafka, else through the data directory's ingest process, else directly to that directory."""
        if not allow_demo and (self.settings.data / DEMO_MARKER_FILE_NAME).exists():
            raise ConfigError(f"{self.settings.data} holds the demo's orders; delete it, or use another --data")
        with self._open_writer() as writer:
            if not isinstance(writer, SocketWriter):  # a running service has stored the rules that it counts by
                store_rules(self.settings)
            yield self.create_ingest_client(writer)

    def create_ingest_client(self, writer: BatchWriter) -> IngestClient:
        kafka, data_directory = self.kafka, self.settings.data
        location = f"the topic {kafka.topics.dead_letters}" if kafka else str(get_dead_letter_path(data_directory))
        return IngestClient(self.decoder, writer, location)

    def _open_writer(self) -> AbstractContextManager[BatchWriter]:
        if self.kafka:
            prepare_topics(self.kafka)
            return nullcontext(ImportWriter(self.kafka))
        try:
            return nullcontext(SocketWriter(self.settings.data, connect_ingest_socket(self.settings.data)))
        except UnavailableError:
            return open_local_writer(self.settings.data, self.settings.rules)
