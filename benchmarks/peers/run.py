"""Install and run the peers. Each is a subprocess that prints its result as JSON on its last line."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY_ROOT = PEERS_DIRECTORY.parents[1]
VIRTUAL_ENVIRONMENT = REPOSITORY_ROOT / ".venv-peers"  # Quix pins an older confluent-kafka, and PecanPy an older numpy
TIMEOUT_SECONDS = 3600


class PeerError(Exception):
    """A peer could not be installed or run."""


def run_quix(brokers: str, topic: str, order_count: int) -> dict:
    """Count the item pairs in `topic`, which must have exactly `order_count` keyed JSON orders.

    Return `seconds` and `CPU seconds` from the first record to the last commit, the number of distinct `pairs`, and
    the sum of their counts, `pair updates`.
    """
    return _run_peer([_install_python_peers(), "-m", "benchmarks.peers.quix_pairs", brokers, topic, order_count])


def run_kafka_streams(brokers: str, topic: str, order_count: int) -> dict:
    """Like `run_quix`, with Kafka Streams."""
    project = PEERS_DIRECTORY / "kafka-streams"
    classpath_file = project / "target" / "classpath"
    if not _is_up_to_date(classpath_file, project / "pom.xml"):
        _run_command(
            ["mvn", "-q", "-B", "-f", project, "dependency:build-classpath", f"-Dmdep.outputFile={classpath_file}"]
        )
    with tempfile.TemporaryDirectory() as state_directory:
        options = ["-Xmx4g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        program = ["-cp", classpath_file.read_text().strip(), project / "PairCounter.java"]
        return _run_peer(["java", *options, *program, brokers, topic, order_count, state_directory])


def train_embeddings(peer: str, directory: Path, walks_per_item: int, thread_count: int) -> dict:
    """Train `directory`/vectors.npz on graph.npz with `peer`, "pecanpy" or "grape". Return the elapsed times."""
    env = dict.fromkeys(("NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"), str(thread_count)) | {"OPENBLAS_NUM_THREADS": "1"}
    arguments = [peer, directory, walks_per_item, thread_count]
    return _run_peer([_install_python_peers(), "-m", "benchmarks.peers.embed", *arguments], env)


def _install_python_peers() -> Path:
    """Create VIRTUAL_ENVIRONMENT unless it is up to date, and return its interpreter."""
    python, marker_file = VIRTUAL_ENVIRONMENT / "bin" / "python", VIRTUAL_ENVIRONMENT / "installed"
    requirements_file = PEERS_DIRECTORY / "requirements.txt"
    if not _is_up_to_date(marker_file, requirements_file):
        print(f"Installing the peers in {VIRTUAL_ENVIRONMENT}", file=sys.stderr)
        _run_command([sys.executable, "-m", "venv", VIRTUAL_ENVIRONMENT])
        _run_command([python, "-m", "pip", "install", "-q", "-r", requirements_file])
        marker_file.touch()
    return python


def _is_up_to_date(target: Path, source: Path) -> bool:
    return target.exists() and target.stat().st_mtime >= source.stat().st_mtime


def _run_peer(command: list, env: dict[str, str] | None = None) -> dict:
    return json.loads(_run_command(command, env).splitlines()[-1])


def _run_command(command: list, env: dict[str, str] | None = None) -> str:
    """Return the standard output of `command`, run with the additional environment variables `env`."""
    arguments, env = list(map(str, command)), os.environ | (env or {})
    try:
        result = subprocess.run(
            arguments, cwd=REPOSITORY_ROOT, env=env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise PeerError(f"{command[0]} did not run: {error}") from error
    if result.returncode:
        raise PeerError(f"{command[0]} exited with {result.returncode}:\n{(result.stdout + result.stderr)[-3000:]}")
    return result.stdout
