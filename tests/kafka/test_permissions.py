"""A dedicated broker that grants only the ACLs in docs/kafka.md."""

import re

import pytest
from confluent_kafka.admin import AclBinding, AdminClient

from streams.common.errors import ConfigError, UnavailableError
from streams.kafka.config import KafkaConfig, KafkaSettings
from streams.kafka.provisioning import prepare_topics
from streams.kafka.topics import Topics
from streams.schema.record import SHARD_COUNT
from tests.kafka.operations import alter_topic, create_topic
from tests.support.broker import ROOT
from tests.support.counting import generate_events
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import make_order
from tests.support.topics import TopicReader, produce_events

ACL_ROW = re.compile(r"^\| (Topic|Group|TransactionalId) \| `cobuy(\S+?)(\*?)` \| ([\w, ]+) \|", re.MULTILINE)


@pytest.fixture
def broker(dedicated_broker):
    return dedicated_broker


@pytest.fixture
def admin(broker):
    return AdminClient({"bootstrap.servers": broker.address})


def grant_documented_acls(broker, admin, prefix, excluded_operations=()):
    bindings = [
        AclBinding(
            "TRANSACTIONAL_ID" if resource_type == "TransactionalId" else resource_type,
            prefix + suffix,
            "PREFIXED" if wildcard else "LITERAL",
            f"User:{broker.username}",
            "*",
            operation.replace("Configs", "_CONFIGS"),
            "ALLOW",
        )
        for resource_type, suffix, wildcard, operations in ACL_ROW.findall((ROOT / "docs" / "kafka.md").read_text())
        for operation in operations.split(", ")
        if operation not in excluded_operations
    ]
    for future in admin.create_acls(bindings).values():
        future.result()


def create_config(broker, prefix):
    settings = KafkaSettings(
        prefix, tls=False, username=broker.username, password=broker.password, replication_factor=1
    )
    return KafkaConfig(broker.sasl_address, settings)


def test_the_documented_acls_are_sufficient(broker, admin, prefix, tmp_path):
    grant_documented_acls(broker, admin, prefix)
    topics = Topics.from_prefix(prefix)
    create_topic(admin, topics.ledger, SHARD_COUNT)
    settings = {
        "PREFIX": prefix,
        "TLS": "false",
        "USERNAME": broker.username,
        "PASSWORD": broker.password,
        "REPLICATION_FACTOR": "1",
    }
    environment = {f"COBUY_KAFKA__{name}": value for name, value in settings.items()}
    environment["COBUY_BROKERS"] = broker.sasl_address
    with start_service(tmp_path / "data", "--roles", "ingest,serve", env=environment) as service:
        events = [*generate_events(100, day_count=30), make_order("late", "kite", "string", time="2025-01-30")]
        service.client.post("/v1/orders", json=events).raise_for_status()
        produce_events(broker.address, topics.orders, [b"invalid"])
        produce_events(broker.address, topics.items, [{"item_id": "string", "title": "Twine"}])
        wait_until(lambda: "Twine" in service.client.get("/v1/items/kite/bundles").text)
        produce_events(broker.address, topics.carts, [{"items": ["kite"]}])
        for topic in (topics.cart_bundles, topics.bundles, topics.dead_letters):
            wait_until(TopicReader(broker.address, topic).read_records)
        for command in ("backup", "restore"):
            run_cobuy(command, tmp_path / "shop.zip", data=tmp_path / "cli", env=environment)
        assert not re.search("authorization|authorized", service.read_log(), re.IGNORECASE)


def test_a_denied_correction_is_refused_with_the_command(broker, admin, prefix):
    grant_documented_acls(broker, admin, prefix, {"AlterConfigs"})
    config, topic = create_config(broker, prefix), Topics.from_prefix(prefix).ledger
    create_topic(admin, topic, SHARD_COUNT)
    with pytest.raises(ConfigError) as error:
        prepare_topics(config)
    command = str(error.value).partition("Run: ")[2]
    assert command == (
        f"kafka-configs.sh --bootstrap-server {broker.sasl_address} --command-config admin.properties --alter "
        f"--entity-type topics --entity-name {topic} --add-config cleanup.policy=compact,max.message.bytes=5242880"
    )
    alter_topic(admin, topic, dict(setting.split("=") for setting in command.split()[-1].split(",")))
    assert prepare_topics(config)


@pytest.mark.parametrize(
    ("operation", "message"), [("Create", r"kafka-topics\.sh .* --create"), ("DescribeConfigs", "DescribeConfigs")]
)
def test_a_missing_permission_is_named(broker, admin, prefix, operation, message):
    # AlterConfigs implies DescribeConfigs.
    grant_documented_acls(broker, admin, prefix, {operation, "AlterConfigs"})
    with pytest.raises(ConfigError, match=message):
        prepare_topics(create_config(broker, prefix))


def test_topics_wait_for_the_brokers_that_the_cluster_default_needs(broker, prefix):
    with pytest.raises(UnavailableError, match="with 3 replicas"):
        prepare_topics(KafkaConfig(broker.address, KafkaSettings(prefix)))
