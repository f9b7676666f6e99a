"""Topics that an operator created before cobuy's first start."""

import json
import re

import pytest

from streams.common.errors import ConfigError, UnavailableError
from streams.kafka.config import KafkaConfig, KafkaSettings
from streams.kafka.provisioning import prepare_topics
from streams.kafka.replication import describe_under_replication
from streams.kafka.topics import MAX_MESSAGE_BYTES, Topics
from streams.schema.record import SHARD_COUNT
from tests.kafka.operations import create_topic, get_topic_settings
from tests.support.service import wait_until


@pytest.fixture
def config(kafka, prefix):
    return KafkaConfig(kafka.address, KafkaSettings(prefix))


def test_own_topics_are_corrected_and_higher_limits_are_kept(admin, config, prefix):
    topics = Topics.from_prefix(prefix)
    create_topic(admin, topics.ledger, SHARD_COUNT, {"segment.ms": "123456"})
    create_topic(admin, topics.catalog, 1, {"cleanup.policy": "compact,delete", "max.message.bytes": "9000000"})
    create_topic(admin, topics.shards, SHARD_COUNT, {"retention.ms": "60000", "retention.bytes": "1000"})
    create_topic(admin, topics.dead_letters, 1, {"cleanup.policy": "compact", "retention.ms": "60000"})
    prepare_topics(config)
    expected = {
        topics.ledger: {
            "cleanup.policy": "compact",
            "max.message.bytes": str(MAX_MESSAGE_BYTES),
            "segment.ms": "123456",
        },
        topics.catalog: {"cleanup.policy": "compact", "max.message.bytes": "9000000"},
        topics.shards: {"cleanup.policy": "delete", "retention.ms": "604800000", "retention.bytes": "-1"},
        topics.dead_letters: {"cleanup.policy": "delete", "retention.ms": "60000"},
    }
    wait_until(lambda: all(expected[name].items() <= get_topic_settings(admin, name).items() for name in expected))


def test_input_topics_are_reported_and_never_altered(admin, config, prefix, caplog):
    topic = Topics.from_prefix(prefix).orders
    create_topic(admin, topic, 3, {"cleanup.policy": "compact", "retention.ms": "1000"})
    original_settings = get_topic_settings(admin, topic)
    prepare_topics(config)
    assert get_topic_settings(admin, topic) == original_settings
    assert f"--entity-name {topic} --add-config cleanup.policy=delete,max.message.bytes=5242880" in caplog.text


def test_topics_created_by_cobuy_need_no_correction(config, caplog):
    assert prepare_topics(config) == prepare_topics(config)
    assert not [record for record in caplog.records if record.name == "streams.kafka.provisioning"]


def test_a_wrong_partition_count_is_refused(admin, config, prefix):
    create_topic(admin, Topics.from_prefix(prefix).ledger, 3)
    with pytest.raises(ConfigError, match="has 3 partitions and must have 12"):
        prepare_topics(config)


def test_topics_are_not_created_with_fewer_replicas_than_configured(kafka, admin, prefix):
    with pytest.raises(UnavailableError, match=r"with 3 replicas.*kafka\.replication_factor"):
        prepare_topics(KafkaConfig(kafka.address, KafkaSettings(prefix, replication_factor=3)))
    assert Topics.from_prefix(prefix).ledger not in admin.list_topics(timeout=60).topics


def test_under_replicated_state_topics_are_reported(kafka, admin, cluster, caplog):
    prepare_topics(KafkaConfig(kafka.address, KafkaSettings(cluster.prefix, replication_factor=3)))
    assert re.search(f"{cluster.topics.ledger}.*fewer than 3 replicas", caplog.text)

    metadata = admin.list_topics(timeout=60)
    [leader_id] = metadata.brokers
    metadata.brokers |= {leader_id + 1: None, leader_id + 2: None}
    warning = describe_under_replication(cluster.kafka, metadata, [cluster.topics.ledger], 3)
    assignments = json.loads(warning.split("'")[1])["partitions"]
    assert [assignment["partition"] for assignment in assignments] == list(range(SHARD_COUNT))
    for assignment in assignments:
        assert assignment["replicas"][0] == leader_id
        assert sorted(assignment["replicas"]) == sorted(metadata.brokers)
