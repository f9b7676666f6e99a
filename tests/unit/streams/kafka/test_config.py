import pytest

from streams.common.errors import ConfigError
from streams.kafka.config import KafkaConfig, KafkaSettings

LOGIN = {"username": "shop", "password": "secret"}


@pytest.mark.parametrize(
    ("brokers", "expected"),
    [
        ("kafka", ["kafka:9092"]),
        (" a:1 , b_2.example:2  c,", ["a:1", "b_2.example:2", "c:9092"]),
        ("PlainText://a:1/,plaintext://b", ["a:1", "b:9092"]),
        ("[::1]:9093,[fd00::2],fd00::3", ["[::1]:9093", "[fd00::2]:9092", "[fd00::3]:9092"]),
    ],
)
def test_broker_lists_are_normalized(brokers, expected):
    config = KafkaConfig(brokers)
    assert config.broker_addresses == expected
    assert config.build_client_config()["bootstrap.servers"] == ",".join(expected)


@pytest.mark.parametrize("brokers", [" , ", "a:0", "a:65536", "a:x", "http://a", "[::1", "shop:secret@a:1", "SSL://"])
def test_a_malformed_broker_is_refused_and_not_quoted(brokers):
    with pytest.raises(ConfigError, match="entry 1 of brokers") as error:
        KafkaConfig(brokers)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("brokers", "settings", "expected"),
    [
        ("a", {}, "PLAINTEXT"),
        ("ssl://a,b", {}, "SSL"),
        ("SASL_SSL://a", LOGIN, "SASL_SSL"),
        ("SASL_PLAINTEXT://a", LOGIN | {"tls": False}, "SASL_PLAINTEXT"),
    ],
)
def test_both_clients_use_the_same_security_protocol(brokers, settings, expected):
    config = KafkaConfig(brokers, KafkaSettings(**settings))
    assert config.build_client_config()["security.protocol"] == expected
    assert (config.create_ssl_context() is not None) == expected.endswith("SSL")


@pytest.mark.parametrize(
    ("brokers", "settings"),
    [
        ("PLAINTEXT://a", {"tls": True}),
        ("SASL_PLAINTEXT://a", LOGIN),
        ("SSL://a", {"tls": False}),
        ("SSL://a", LOGIN),
        ("SASL_SSL://a", {}),
        ("SSL://a,PLAINTEXT://b", {}),
    ],
)
def test_a_scheme_that_contradicts_the_settings_is_refused(brokers, settings):
    with pytest.raises(ConfigError, match="but the Kafka settings select"):
        KafkaConfig(brokers, KafkaSettings(**settings))
