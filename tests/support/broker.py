"""A temporary Apache Kafka on loopback. `python -m tests.support.broker PORT` runs one in the foreground."""

import base64
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parents[2]
JARS = ROOT / ".kafka" / "jars"
POM = Path(__file__).with_name("kafka-server") / "pom.xml"


class BrokerUnavailableError(Exception):
    pass


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch_jars():
    if not shutil.which("java"):
        raise BrokerUnavailableError("Apache Kafka needs Java 25, and there is no `java`")
    JARS.parent.mkdir(exist_ok=True)
    with FileLock(JARS.with_name("lock")):  # pytest's workers call this concurrently
        if not JARS.is_dir():
            _download_jars(partial_download := JARS.with_name("partial_download"))
            partial_download.rename(JARS)


def _download_jars(directory):
    if not shutil.which("mvn"):
        raise BrokerUnavailableError("Apache Kafka's jars are fetched with Maven, and there is no `mvn`")
    command = ["mvn", "-q", "-B", "-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={directory}"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise BrokerUnavailableError(f"Maven could not fetch Apache Kafka: {result.stdout[-500:]}")


class Broker:
    def __init__(self, directory, port, properties, format_options):
        self.address, self._directory = f"127.0.0.1:{port}", directory
        controller = f"127.0.0.1:{find_free_port()}"
        extra_listeners = properties.pop("listeners", None)
        listeners = f"PLAINTEXT://{self.address}" + (f",{extra_listeners}" if extra_listeners else "")
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "advertised.listeners": listeners,
            "log.dirs": directory / "logs",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "log.cleaner.backoff.ms": 200,
        } | properties
        self._properties_path = directory / "server.properties"
        self._properties_path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        cluster_id = "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]
        command = self._build_java_command(
            "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", self._properties_path
        )
        subprocess.run([*command, *format_options], check=True, capture_output=True)

    def start(self):
        log_path = self._directory / "broker.log"
        with log_path.open("w") as file:
            self.process = subprocess.Popen(
                self._build_java_command("kafka.Kafka", self._properties_path), stdout=file, stderr=file
            )
        while "Kafka Server started" not in log_path.read_text():
            if self.process.poll() is not None:
                raise BrokerUnavailableError(f"Apache Kafka did not start: {log_path.read_text()[-2000:]}")
            time.sleep(0.2)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @staticmethod
    def _build_java_command(*arguments):
        return [
            "java",
            "-Xmx1g",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{JARS}/*",
            *map(str, arguments),
        ]


@contextmanager
def start_broker(port=None, properties=(), format_options=()):
    """`properties` override server.properties; `format_options` go to `kafka-storage format`."""
    fetch_jars()
    with tempfile.TemporaryDirectory(prefix="kafka-") as directory:
        broker = Broker(Path(directory), port or find_free_port(), dict(properties), format_options)
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), start_broker(int(sys.argv[1])) as kafka:
            print(f"Apache Kafka is up at {kafka.address}. Ctrl-C stops it and deletes its data.", flush=True)
            sys.exit(kafka.process.wait())
    except BrokerUnavailableError as error:
        sys.exit(f"error: {error}")
