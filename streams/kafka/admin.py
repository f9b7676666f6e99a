"""Requests to the brokers' admin API, and the handling of client errors and timeouts."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]

from streams.common.errors import ConfigError, UnavailableError
from streams.kafka.config import KafkaConfig

type Partition = tuple[str, int]  # topic name, partition index

REQUEST_TIMEOUT_SECONDS = 5
DENIAL_CODES = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
}


@contextmanager
def translate_kafka_errors(kafka: KafkaConfig) -> Iterator[None]:
    """Raise `ConfigError` for a denied request, and `UnavailableError` for any other client error."""
    try:
        yield
    except KafkaException as exception:
        error = exception.args[0]
        if error.code() in DENIAL_CODES:
            raise ConfigError(
                f"Kafka at {kafka.brokers} refused: {error.str()}; docs/kafka.md lists the required ACLs"
            ) from None
        raise UnavailableError(f"cannot use Kafka at {kafka.brokers}: {error.str()}") from None


def call_with_timeout(function: Callable[[], object], timeout: float) -> None:
    """Call a librdkafka `function` that may block forever while it waits for the group coordinator.

    After `timeout` seconds, raise `UnavailableError`. The call continues on a daemon thread, which, unlike the thread
    of an executor, does not block the exit of the process.
    """
    future: Future[object] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    try:
        future.result(timeout)
    except TimeoutError:
        raise UnavailableError(f"the group coordinator did not respond within {timeout:g} seconds") from None


def format_command(kafka: KafkaConfig, tool: str, arguments: str) -> str:
    """Return a command line for an operator, for a `tool` of the Kafka distribution such as "kafka-topics.sh"."""
    client_settings = "" if kafka.security_protocol == "PLAINTEXT" else " --command-config admin.properties"
    return f"{tool} --bootstrap-server {','.join(kafka.broker_addresses)}{client_settings} {arguments}"


def fetch_offsets(
    admin: AdminClient,
    partitions: Iterable[Partition],
    spec: OffsetSpec,
    isolation_level: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
) -> dict[Partition, int]:
    if not (request := {TopicPartition(*partition): spec for partition in partitions}):
        return {}
    futures = admin.list_offsets(request, isolation_level=isolation_level, request_timeout=REQUEST_TIMEOUT_SECONDS)
    return {(key.topic, key.partition): future.result().offset for key, future in futures.items()}


def fetch_start_offsets(kafka: KafkaConfig, partitions: list[Partition]) -> dict[Partition, int]:
    """Return the log start offsets. Compaction leaves them at 0; only retention and DeleteRecords advance them."""
    return _connect_and_fetch_offsets(kafka, partitions, OffsetSpec.earliest())


def fetch_end_offsets(kafka: KafkaConfig, partitions: list[Partition]) -> dict[Partition, int]:
    """Return the log end offsets. They include open transactions, so a reader reaches them only after those end."""
    return _connect_and_fetch_offsets(kafka, partitions, OffsetSpec.latest())


def _connect_and_fetch_offsets(
    kafka: KafkaConfig, partitions: list[Partition], spec: OffsetSpec
) -> dict[Partition, int]:
    with translate_kafka_errors(kafka):
        return fetch_offsets(AdminClient(kafka.build_admin_config()), partitions, spec) if partitions else {}


def fetch_settings(
    admin: AdminClient, names: Iterable[str], resource_type: ResourceType = ResourceType.TOPIC
) -> dict[str, dict[str, str]]:
    """Return the effective settings of each resource in `names`, without those that the principal may not describe."""
    resources, settings = [ConfigResource(resource_type, name) for name in names], {}
    for resource, future in admin.describe_configs(resources, request_timeout=REQUEST_TIMEOUT_SECONDS).items():
        try:
            entries = future.result()
        except KafkaException as exception:
            if exception.args[0].code() not in DENIAL_CODES:
                raise
        else:
            settings[resource.name] = {name: entry.value for name, entry in entries.items() if entry.value is not None}
    return settings
