"""Chooses the replication factor of new topics, and describes how to raise that of existing ones."""

import json

from confluent_kafka.admin import AdminClient, ClusterMetadata, ResourceType  # type: ignore[attr-defined]

from streams.kafka.admin import fetch_settings, format_command
from streams.kafka.config import KafkaConfig

RECOMMENDED_REPLICATION_FACTOR = 3


def choose_replication_factor(kafka: KafkaConfig, admin: AdminClient, metadata: ClusterMetadata) -> int:
    """Return `kafka.replication_factor`, or else a factor that suits the cluster's intended size.

    `metadata` lists only live brokers. The replication factor of the transaction log also shows brokers that are
    down or have not started yet, and no worker can commit before that log exists.
    """
    if kafka.settings.replication_factor:
        return kafka.settings.replication_factor
    broker_id = str(min(metadata.brokers))
    settings = fetch_settings(admin, [broker_id], ResourceType.BROKER).get(broker_id, {})
    cluster_size = max(len(metadata.brokers), int(settings.get("transaction.state.log.replication.factor", 1)))
    return max(min(cluster_size, RECOMMENDED_REPLICATION_FACTOR), int(settings.get("default.replication.factor", 1)))


def get_min_insync_replicas(replication_factor: int) -> int:
    """Return the value that keeps a topic writable while one broker is down."""
    return max(1, replication_factor - 1)


def describe_under_replication(
    kafka: KafkaConfig, metadata: ClusterMetadata, topics: list[str], replication_factor: int
) -> str | None:
    """Return a warning with the commands that raise `topics` to `replication_factor`, or None if none is below it."""
    broker_ids, assignments, affected_topics = sorted(metadata.brokers), [], set[str]()
    for topic in topics:
        for index, partition in sorted(metadata.topics[topic].partitions.items()):
            if len(partition.replicas) < replication_factor:
                rotation = index % len(broker_ids)
                replicas = list(dict.fromkeys(partition.replicas + broker_ids[rotation:] + broker_ids[:rotation]))
                assignments.append({"topic": topic, "partition": index, "replicas": replicas[:replication_factor]})
                affected_topics.add(topic)
    if not assignments:
        return None
    summary = f"{', '.join(sorted(affected_topics))}: fewer than {replication_factor} replicas"
    if len(broker_ids) < replication_factor:
        return f"{summary}, and the number of live brokers is {len(broker_ids)}; restart with more to get the command"
    plan = json.dumps({"version": 1, "partitions": assignments}, separators=(",", ":"))
    command = format_command(kafka, "kafka-reassign-partitions.sh", "--reassignment-json-file plan.json --execute")
    return (
        f"{summary}. Add replicas with `echo '{plan}' > plan.json && {command}`. When that has completed, set "
        f"min.insync.replicas={get_min_insync_replicas(replication_factor)} on these topics"
    )
