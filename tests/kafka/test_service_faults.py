"""Both Kafka clients and the whole service on a dedicated broker with TLS and SASL listeners, and its outage."""

import asyncio
import subprocess

import pytest
from confluent_kafka.admin import AdminClient

from cobuy.service import faust_app
from streams.kafka.config import KafkaConfig, KafkaSettings
from streams.kafka.provisioning import prepare_topics
from tests.kafka.agents import run_agent
from tests.support.broker import BrokerUnavailableError, find_free_port, start_broker
from tests.support.counting import compute_expected_counts, generate_events, read_counts
from tests.support.service import run_cobuy, start_service, wait_until
from tests.support.shops import corrupt_tables, encode_events, load_local_snapshot, make_order, open_ingest_client
from tests.support.topics import TopicReader, produce_events

PASSWORD = "open-sesame-42"
SCRAM_MECHANISMS = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
LOGIN = {"username": "shop", "password": PASSWORD}


def create_certificate(directory, name, issuer=None):
    """Write `<name>.key`, `<name>.crt` and both as `<name>.pem`. Without `issuer`, it is a CA with no key usage."""
    command = ["openssl", "req", "-config", "/dev/null", "-x509", "-newkey", "rsa:2048", "-nodes"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}", "-addext"]
    if issuer:
        command += ["subjectAltName=IP:127.0.0.1", "-CA", f"{issuer}.crt", "-CAkey", f"{issuer}.key"]
    else:
        command += ["basicConstraints=critical,CA:TRUE"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    parts = [(directory / f"{name}.{suffix}").read_text() for suffix in ("key", "crt")]
    (directory / f"{name}.pem").write_text("".join(parts))


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    directory, sasl_port, mtls_port = tmp_path_factory.mktemp("tls"), find_free_port(), find_free_port()
    issuers = {"ca": None, "other-ca": None, "broker": "ca", "client": "ca", "other-client": "other-ca"}
    for name, issuer in issuers.items():
        create_certificate(directory, name, issuer)
    plain_login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_shop="{PASSWORD}";'
    properties = {
        "listeners": f"SASL_SSL://127.0.0.1:{sasl_port},SSL://127.0.0.1:{mtls_port}",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.crt",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM_MECHANISMS]),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": plain_login,
    }
    scram_login, format_options = "org.apache.kafka.common.security.scram.ScramLoginModule required;", []
    for mechanism in SCRAM_MECHANISMS:
        properties[f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config"] = scram_login
        format_options += ["--add-scram", f"{mechanism}=[name=shop,password={PASSWORD}]"]
    try:
        with start_broker(properties=properties, format_options=format_options) as kafka:
            kafka.certificate_directory = directory
            kafka.ports = {"sasl": sasl_port, "mtls": mtls_port, "plaintext": kafka.address.split(":")[1]}
            kafka.env = {
                "COBUY_BROKERS": f"SASL_SSL://127.0.0.1:{sasl_port}",
                "COBUY_KAFKA__CA_FILE": str(directory / "ca.crt"),
                "COBUY_KAFKA__USERNAME": "shop",
                "COBUY_KAFKA__PASSWORD": PASSWORD,
                "COBUY_KAFKA__SESSION_SECONDS": "3",
            }
            yield kafka
    except BrokerUnavailableError as reason:
        pytest.skip(str(reason))


def build_config(broker, prefix, brokers, settings):
    """Resolve the port names in `brokers` and the certificate names in `settings`."""
    paths = {name: broker.certificate_directory / value for name, value in settings.items() if name.endswith("_file")}
    return KafkaConfig(brokers.format(**broker.ports), KafkaSettings(prefix, **settings | paths))


def get_first_offer(service, item_id):
    return service.client.get(f"/v1/items/{item_id}/bundles").json()["items"][0]["item_id"]


ACCEPTED_CONNECTIONS = {
    "SCRAM-SHA-256": ("SASL_SSL://127.0.0.1:{sasl}", LOGIN | {"ca_file": "ca.crt", "mechanism": "SCRAM-SHA-256"}),
    "SCRAM-SHA-512": (
        " sasl_ssl://127.0.0.1:{sasl} , 127.0.0.1:{sasl},",
        LOGIN | {"ca_file": "ca.crt", "mechanism": "SCRAM-SHA-512"},
    ),
    "client certificate": (
        "Ssl://127.0.0.1:{mtls}",
        {"ca_file": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"},
    ),
    "certificate and key in one file": ("127.0.0.1:{mtls}", {"ca_file": "ca.crt", "cert_file": "client.pem"}),
    "IPv6 address": ("PLAINTEXT://[::ffff:127.0.0.1]:{plaintext}", {}),
}
REFUSED_CONNECTIONS = {  # the last member is in aiokafka's error or log
    "untrusted CA": ("127.0.0.1:{sasl}", LOGIN | {"ca_file": "other-ca.crt"}, "CERTIFICATE_VERIFY_FAILED"),
    "system trust store": ("127.0.0.1:{sasl}", LOGIN, "CERTIFICATE_VERIFY_FAILED"),
    "incomplete chain": ("127.0.0.1:{sasl}", LOGIN | {"ca_file": "broker.crt"}, "CERTIFICATE_VERIFY_FAILED"),
    "wrong host name": ("localhost:{sasl}", LOGIN | {"ca_file": "ca.crt"}, "Hostname mismatch"),
    "wrong SCRAM password": (
        "127.0.0.1:{sasl}",
        LOGIN | {"ca_file": "ca.crt", "mechanism": "SCRAM-SHA-512", "password": "wrong"},
        "uthentication",
    ),
    "untrusted client": ("127.0.0.1:{mtls}", {"ca_file": "ca.crt", "cert_file": "other-client.pem"}, "Connection"),
}


@pytest.mark.parametrize("name", ACCEPTED_CONNECTIONS)
def test_both_clients_connect(broker, prefix, name):
    config = build_config(broker, prefix, *ACCEPTED_CONNECTIONS[name])
    prepare_topics(config)
    produce_events(broker.address, f"{prefix}.carts", [{"id": "cart"}], key="id")
    replies = TopicReader(broker.address, f"{prefix}.cart-bundles")
    with run_agent(faust_app.CartsAgent(config, lambda cart: cart, str.encode).run):
        wait_until(lambda: replies.read_table() == {"cart": {"id": "cart"}})


@pytest.mark.parametrize("name", REFUSED_CONNECTIONS)
def test_both_clients_refuse(broker, prefix, name, caplog):
    brokers, settings, expected_error = REFUSED_CONNECTIONS[name]
    config, librdkafka_errors = build_config(broker, prefix, brokers, settings), []
    admin = AdminClient(config.build_admin_config(on_error=librdkafka_errors.append))

    def has_security_error():
        admin.poll(0.05)
        return any(
            error.name() in ("_SSL", "_AUTHENTICATION") or "SSL alert" in error.str() for error in librdkafka_errors
        )

    wait_until(has_security_error, timeout=60)

    async def run_faust():
        return await asyncio.wait_for(faust_app._App(config, "serve").run_until_failure(), 60)

    assert expected_error in repr(asyncio.run(run_faust())) + caplog.text


def test_lookups_survive_a_broker_outage_and_only_durable_orders_are_acknowledged(broker, tmp_path):
    events, late_order = generate_events(100, day_count=30), make_order("late", "kite", "string", time="2025-01-30")
    with start_service(tmp_path, "--roles", "ingest,serve", env=broker.env | {"COBUY_LOG_LEVEL": "debug"}) as shop:
        shop.client.post("/v1/orders", json=events).raise_for_status()
        wait_until(lambda: read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts(events))

        broker.kill()
        try:
            assert shop.client.post("/v1/orders", json=late_order).status_code == 503
            assert get_first_offer(shop, "i1")
            assert shop.client.get("/healthz").is_success
            assert shop.client.get("/v1/status").json()["problems"] == []
        finally:
            broker.start()

        wait_until(lambda: shop.client.post("/v1/orders", json=late_order).is_success)
        wait_until(lambda: get_first_offer(shop, "kite") == "string")
        wait_until(lambda: read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts([*events, late_order]))

        produce_events(broker.address, "cobuy.items", [{"item_id": "string", "title": "Twine"}])  # both Faust agents
        wait_until(lambda: "Twine" in shop.client.get("/v1/items/kite/bundles").text)
        produce_events(broker.address, "cobuy.carts", [{"items": ["kite"]}])
        replies = TopicReader(broker.address, "cobuy.cart-bundles")
        _, reply = wait_until(replies.read_records)[0]
        assert reply["items"][0]["title"] == "Twine"
        assert PASSWORD not in shop.read_log() + shop.client.get("/v1/status").text


def test_a_wrong_password_is_reported_as_the_cause_and_not_printed(broker, tmp_path):
    result = run_cobuy(
        "backup", tmp_path / "b", data=tmp_path, env=broker.env | {"COBUY_KAFKA__PASSWORD": "guess-1"}, check=False
    )
    assert result.returncode == 1
    assert "uthentication" in result.stderr
    assert "guess-1" not in result.stderr


def test_an_embedded_shop_moves_to_kafka_where_corrupt_state_is_rebuilt_from_the_changelog(broker, prefix, tmp_path):
    events, env = generate_events(2_000, day_count=30), broker.env | {"COBUY_KAFKA__PREFIX": prefix}
    with open_ingest_client(tmp_path / "old") as (client, _):
        client.write_orders(encode_events(events), "test")
    run_cobuy("backup", tmp_path / "shop.zip", data=tmp_path / "old")
    run_cobuy("restore", tmp_path / "shop.zip", data=tmp_path / "new", env=env)
    with start_service(tmp_path / "new", "--roles", "ingest", env=env) as worker:
        wait_until(lambda: read_counts(load_local_snapshot(tmp_path / "new")) == compute_expected_counts(events))
        assert worker.stop() == 0

    corrupt_tables(tmp_path / "new")
    with start_service(tmp_path / "new", "--roles", "ingest", env=env) as worker:
        assert "rebuilding it from the ledger topic" in worker.read_log()
        assert read_counts(load_local_snapshot(tmp_path / "new")) == compute_expected_counts(events)

    run_cobuy("backup", tmp_path / "kafka.zip", data=tmp_path / "empty", env=env)
    run_cobuy("restore", tmp_path / "kafka.zip", data=tmp_path / "embedded")
    assert read_counts(load_local_snapshot(tmp_path / "embedded")) == compute_expected_counts(events)
