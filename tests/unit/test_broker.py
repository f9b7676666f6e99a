from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError

from tests.support import broker


def test_two_workers_on_a_fresh_checkout_fetch_the_jars_once(tmp_path, monkeypatch):
    downloads, barrier = [], Barrier(2)

    def download_jars(directory):
        downloads.append(directory)
        with suppress(BrokenBarrierError):
            barrier.wait(0.2)  # without a lock, the other worker would enter during this wait
        directory.mkdir(exist_ok=True)

    monkeypatch.setattr(broker, "JARS", tmp_path / "kafka" / "jars")
    monkeypatch.setattr(broker, "_download_jars", download_jars)
    monkeypatch.setattr(broker.shutil, "which", lambda program: program)
    with ThreadPoolExecutor(2) as workers:
        list(workers.map(lambda _: broker.fetch_jars(), range(2)))
    assert len(downloads) == 1
    assert broker.JARS.is_dir()
