"""Administrative changes to topics. Each function returns once the broker has applied the change."""

import time

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from tests.support.service import wait_until


def get_topic_settings(admin, topic):
    [future] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in future.result().items()}


def create_topic(admin, topic, partition_count, settings=None):
    admin.create_topics([NewTopic(topic, partition_count, 1, config=settings or {})])[topic].result()
    wait_until(lambda: topic in admin.list_topics(timeout=60).topics)


def alter_topic(admin, topic, settings):
    """A broker reports a change before its logs apply it. It handles changes in order, so a second is a barrier."""
    _set_topic_settings(admin, topic, settings)
    _set_topic_settings(admin, topic, {"flush.ms": str(time.time_ns())})  # a new value without any effect


def _set_topic_settings(admin, topic, settings):
    entries = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET) for key, value in settings.items()]
    [future] = admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=entries)]).values()
    future.result()
    wait_until(lambda: settings.items() <= get_topic_settings(admin, topic).items())


def delete_topic(admin, topic):
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in admin.list_topics(timeout=60).topics)


def expire_records(admin, topic):
    """Delete all records of a compacted `topic`, as retention does under the policy `compact,delete`."""
    alter_topic(admin, topic, {"cleanup.policy": "compact,delete"})
    partitions = admin.list_topics(topic, timeout=60).topics[topic].partitions
    for future in admin.delete_records([TopicPartition(topic, index, -1) for index in partitions]).values():
        future.result()
