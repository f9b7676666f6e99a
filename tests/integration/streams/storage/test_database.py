"""A data directory under concurrent access, corruption and a full disk."""

import resource
import signal
import subprocess
import sys

import pytest

from streams.common.errors import (
    CorruptStateError,
    StateError,
    StateInUseError,
)
from streams.storage.database import Database
from streams.storage.state import get_state_directory
from tests.support.broker import ROOT
from tests.support.counting import (
    compute_expected_counts,
    generate_events,
    read_counts,
)
from tests.support.shops import (
    corrupt_tables,
    encode_events,
    load_local_snapshot,
    open_ingest_client,
)


def test_a_second_writer_is_rejected_and_a_reader_sees_every_commit(tmp_path):
    events = generate_events(20)
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(events), "test")
        with pytest.raises(StateInUseError, match="another cobuy process"), open_ingest_client(tmp_path):
            pass
        assert read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts(events)


def test_a_corrupt_file_is_detected_and_never_read_as_fewer_orders(tmp_path):
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(generate_events(2_000)), "test")
    corrupt_tables(tmp_path)
    with pytest.raises(CorruptStateError, match="cobuy restore"):
        load_local_snapshot(tmp_path)


def test_a_newer_format_is_rejected(tmp_path):
    with Database(get_state_directory(tmp_path), writable=True) as database:
        database.write({b"#format": b"4"})
    with pytest.raises(StateError, match="has format 4 and this cobuy reads 3; upgrade cobuy"):
        load_local_snapshot(tmp_path)


FILL_DISK_SCRIPT = """
import sys
from pathlib import Path
from streams.common.errors import StateError
from tests.support.counting import generate_events
from tests.support.shops import open_ingest_client, encode_events

records = encode_events(generate_events(3_000))
with open_ingest_client(Path(sys.argv[1])) as (client, _):
    try:
        for start in range(0, len(records), 100):
            client.write_orders(records[start : start + 100], "test")
    except StateError:
        print(start)
"""


def test_when_the_disk_fills_exactly_what_was_acknowledged_is_kept(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    output = subprocess.check_output(
        [sys.executable, "-c", FILL_DISK_SCRIPT, tmp_path], preexec_fn=limit_file_size, cwd=ROOT
    )
    events, acknowledged = generate_events(3_000), int(output)
    assert acknowledged > 0
    assert read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts(events[:acknowledged])
    with open_ingest_client(tmp_path) as (client, _):
        client.write_orders(encode_events(events[acknowledged:]), "test")
    assert read_counts(load_local_snapshot(tmp_path)) == compute_expected_counts(events)
