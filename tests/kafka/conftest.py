import pytest
from confluent_kafka.admin import AdminClient

from tests.support.broker import BrokerUnavailableError, find_free_port, start_broker
from tests.support.workers import Cluster


@pytest.fixture
def cluster(kafka, prefix, tmp_path):
    return Cluster(kafka.address, prefix, tmp_path)


@pytest.fixture
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka.address})


@pytest.fixture(scope="session")
def dedicated_broker():
    """A broker that a test may freeze or kill if it restores it afterwards. ACLs apply on `sasl_address` only."""
    sasl_address, username, password = f"127.0.0.1:{find_free_port()}", "shop", "test-password"
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{username}="{password}";'
    properties = {
        "listeners": f"SASL_PLAINTEXT://{sasl_address}",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the tests, on the listener without authentication
        "default.replication.factor": 3,  # as in a cluster whose other brokers have not started
    }
    try:
        with start_broker(properties=properties) as broker:
            broker.sasl_address, broker.username, broker.password = sasl_address, username, password
            yield broker
    except BrokerUnavailableError as error:
        pytest.skip(str(error))
