"""The checks at startup: create missing topics, and verify or correct existing ones."""

import logging
from functools import cache

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from streams.common.errors import ConfigError, UnavailableError
from streams.kafka.admin import (
    DENIAL_CODES,
    REQUEST_TIMEOUT_SECONDS,
    fetch_offsets,
    fetch_settings,
    format_command,
    translate_kafka_errors,
)
from streams.kafka.config import KafkaConfig
from streams.kafka.replication import choose_replication_factor, describe_under_replication, get_min_insync_replicas
from streams.kafka.topics import TopicSpec

log = logging.getLogger(__name__)

ALTER_TIMEOUT_SECONDS = 20
_INPUT_RISKS = {
    "cleanup.policy": "compaction can delete an unread event when a later one has the same key",
    "max.message.bytes": "Kafka rejects larger events, although cobuy would accept them",
}


def prepare_topics(kafka: KafkaConfig, *, check_settings: bool = True) -> str:
    """Create missing topics and, with `check_settings`, verify or correct the settings of the existing ones.

    Return the ledger id, which changes with the cluster, and when a topic that state depends on is recreated.
    """
    topics = kafka.topics
    specs = topics.get_specs()
    admin, metadata = _connect_admin(kafka)
    with translate_kafka_errors(kafka):
        existing = {name: spec for name, spec in specs.items() if name in metadata.topics}
        for name, spec in existing.items():
            partition_count = len(metadata.topics[name].partitions)
            if spec.is_sharded and partition_count not in (0, spec.partition_count):  # 0 during creation
                raise ConfigError(
                    f"{name} has {partition_count} partitions and must have {spec.partition_count}; let cobuy create it"
                )
        if missing := {name: spec for name, spec in specs.items() if name not in existing}:
            _create_topics(kafka, admin, missing, choose_replication_factor(kafka, admin, metadata))
        _wait_for_leaders(admin, specs)
        if check_settings:
            _check_settings(kafka, admin, specs)
            durable_topics = [name for name, spec in existing.items() if spec.role in ("state", "forwarding")]
            replication_factor = choose_replication_factor(kafka, admin, metadata)
            if warning := describe_under_replication(kafka, metadata, durable_topics, replication_factor):
                _warn_once(warning)
        identifying_topics = [topics.orders, topics.shards, topics.ledger, topics.catalog]
        futures = admin.describe_topics(TopicCollection(identifying_topics), request_timeout=REQUEST_TIMEOUT_SECONDS)
        topic_ids = " ".join(str(futures[name].result().topic_id) for name in identifying_topics)
    return f"kafka {metadata.cluster_id} {topic_ids}"


def _connect_admin(kafka: KafkaConfig) -> tuple[AdminClient, ClusterMetadata]:
    """Raise `UnavailableError` with the connection's last error, such as a failed authentication."""
    errors: list[KafkaError] = []
    admin = AdminClient(kafka.build_admin_config(on_error=errors.append))
    try:
        return admin, admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS)
    except KafkaException:
        admin.poll(0)
        causes = [error.str() for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
        raise UnavailableError(
            f"cannot reach Kafka at {kafka.brokers}: {causes[-1] if causes else 'no answer'}"
        ) from None


def _create_topics(kafka: KafkaConfig, admin: AdminClient, specs: dict[str, TopicSpec], replica_count: int) -> None:
    common_settings = {"cleanup.policy": "delete", "min.insync.replicas": str(get_min_insync_replicas(replica_count))}
    settings = {name: common_settings | spec.get_required_settings() for name, spec in specs.items()}
    request = [NewTopic(name, specs[name].partition_count, replica_count, config=settings[name]) for name in specs]
    commands, reason = [], ""
    for name, future in admin.create_topics(request, request_timeout=ALTER_TIMEOUT_SECONDS).items():
        try:
            future.result()
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
                raise UnavailableError(
                    f"cannot create {name} with {replica_count} replicas: {error.str()} "
                    "Start the remaining brokers, or set kafka.replication_factor"
                ) from None
            if error.code() in DENIAL_CODES:
                reason = error.str()
                layout = f"--partitions {specs[name].partition_count} --replication-factor {replica_count}"
                options = " ".join(f"--config {key}={value}" for key, value in settings[name].items())
                commands.append(format_command(kafka, "kafka-topics.sh", f"--create --topic {name} {layout} {options}"))
            elif error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
    if commands:
        raise ConfigError(
            f"Kafka at {kafka.brokers} refused to create topics ({reason}). If they exist, grant the ACLs in "
            f"docs/kafka.md. Otherwise run: {' && '.join(commands)}"
        )


def _wait_for_leaders(admin: AdminClient, specs: dict[str, TopicSpec]) -> None:
    """Wait for up to `REQUEST_TIMEOUT_SECONDS`, because a new topic is listed before it can be read."""
    partition_counts = {name: spec.partition_count if spec.is_sharded else 1 for name, spec in specs.items()}
    partitions = [(name, index) for name, count in partition_counts.items() for index in range(count)]
    retrying = Retrying(
        retry=retry_if_exception_type(KafkaException),
        wait=wait_fixed(0.1),
        stop=stop_after_delay(REQUEST_TIMEOUT_SECONDS),
        retry_error_callback=lambda _: None,  # the first read or write reports a partition that still has no leader
    )
    retrying(fetch_offsets, admin, partitions, OffsetSpec.latest())


def _check_settings(kafka: KafkaConfig, admin: AdminClient, specs: dict[str, TopicSpec]) -> None:
    """Correct cobuy's own topics, and log a warning for the shop's. Raise `ConfigError` if a correction is denied."""
    actual_settings, commands = fetch_settings(admin, specs), []
    for name, spec in specs.items():
        if name not in actual_settings and spec.role not in ("input", "election"):
            raise ConfigError(f"cannot check the settings of {name}; grant DescribeConfigs on it (see docs/kafka.md)")
        if not (corrections := spec.get_corrections(actual_settings.get(name, {}))):
            continue
        actual = ", ".join(f"{key}={actual_settings[name][key]}" for key in corrections)
        required = ",".join(f"{key}={value}" for key, value in corrections.items())
        arguments = f"--alter --entity-type topics --entity-name {name} --add-config {required}"
        command = format_command(kafka, "kafka-configs.sh", arguments)
        if spec.role == "input":
            risks = "; ".join(_INPUT_RISKS[key] for key in corrections)
            _warn_once(f"{name} has {actual}: {risks}. cobuy does not alter input topics. To change it: {command}")
        elif _alter_settings(admin, name, corrections):
            log.warning("changed %s from %s to %s", name, actual, required)
        else:
            commands.append(command)
    if commands:
        raise ConfigError(
            f"Kafka refused to alter topic settings that would lose or reject records. Run: {' && '.join(commands)}"
        )


def _alter_settings(admin: AdminClient, topic: str, settings: dict[str, str]) -> bool:
    """Set `settings` on `topic` and keep its other settings. Return False if the brokers deny the request."""
    entries = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in settings.items()]
    resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
    try:
        admin.incremental_alter_configs([resource], request_timeout=ALTER_TIMEOUT_SECONDS)[resource].result()
    except KafkaException as exception:
        if exception.args[0].code() not in {*DENIAL_CODES, KafkaError.INVALID_CONFIG}:
            raise
        return False
    return True


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
