import asyncio
from itertools import count
from types import SimpleNamespace

from cobuy.config.settings import load_settings
from cobuy.service import query_cache


def test_a_slow_query_does_not_delay_other_refreshes(tmp_path, monkeypatch):
    call_numbers, cpu_seconds = count(), {"slow": 3_600, "fast": 0}
    monkeypatch.setattr(query_cache, "get_state_signature", lambda _: object())  # the state changes continuously

    async def call_async(_, key):
        return cpu_seconds[key[0]], next(call_numbers)

    async def run_queries():
        cache = query_cache.SnapshotQueryCache(load_settings(data=tmp_path), SimpleNamespace(call_async=call_async))
        return [await cache.get_or_compute(query) for query in ("fast", "slow", "fast", "slow")]

    assert asyncio.run(run_queries()) == [0, 1, 2, 1]
