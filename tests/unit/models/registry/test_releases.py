from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from models.registry.artifact import Model
from models.registry.records import JobRun, ReleaseMetadata
from models.registry.releases import RETAINED_RELEASE_COUNT, ReleaseRegistry
from streams.common.errors import InsufficientDataError, StateError
from streams.storage.object_store import ObjectStore


def add_release(registry, value, refusal_reason=None):
    metadata = ReleaseMetadata("cpu", 1, [], [], refusal_reason)
    return registry.add_release("bundles", Model(metadata={"value": value}), metadata)


def read_live_value(registry):
    return registry.load_live_release("bundles").model.metadata["value"]


@pytest.fixture
def registry(tmp_path):
    return ReleaseRegistry(ObjectStore(str(tmp_path)))


def test_refused_release_never_goes_live(registry):
    add_release(registry, 1)
    add_release(registry, 2, refusal_reason="lower hit rate")
    assert read_live_value(registry) == 1


def test_pinned_release_survives_later_releases_and_pruning(registry, tmp_path):
    add_release(registry, 1)
    with pytest.raises(InsufficientDataError):
        registry.pin_previous_release("bundles")
    add_release(registry, 2)
    registry.pin_previous_release("bundles")
    for value in range(3, 12):
        add_release(registry, value)
    assert read_live_value(registry) == 1
    assert len(list(tmp_path.rglob("*.zip"))) == RETAINED_RELEASE_COUNT + 1
    registry.unpin_release("bundles")
    assert read_live_value(registry) == 11


def test_crash_between_model_and_metadata_writes_keeps_the_live_release(registry, monkeypatch):
    add_release(registry, 1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ObjectStore, "put_if_absent", lambda *_: 1 / 0)
        add_release(registry, 2)
    assert read_live_value(registry) == 1


def test_concurrent_jobs_get_distinct_numbers(registry):
    with ThreadPoolExecutor(4) as pool:
        releases = list(pool.map(lambda value: add_release(registry, value), range(4)))
    assert sorted(release.number for release in releases) == [1, 2, 3, 4]
    assert [registry.load_release("bundles", release).model.metadata["value"] for release in releases] == [0, 1, 2, 3]


def test_modified_model_file_fails_the_checksum(registry, tmp_path):
    add_release(registry, 1)
    (path,) = tmp_path.rglob("*.zip")
    path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(StateError, match="is damaged"):
        read_live_value(registry)


def test_records_keep_their_stored_keys(registry, tmp_path):
    add_release(registry, 1)
    registry.write_last_run("bundles", run := JobRun(1.0, 2, "f", 3.0, "failed", "message"))
    stored_release, stored_run = (
        msgspec.json.decode((tmp_path / "releases/bundles" / path).read_bytes())
        for path in ("records/00000001.json", "attempt.json")
    )
    assert " ".join(stored_release) == "format device seconds notes backtest refused number checksum created"
    assert " ".join(stored_run) == "format time orders fingerprint succeeded outcome problem"
    assert registry.read_last_run("bundles") == run
