import asyncio

import pytest

from cobuy.runtime import leadership
from cobuy.runtime.leadership import run_while_leader


@pytest.fixture(autouse=True)
def short_poll_interval(monkeypatch):
    monkeypatch.setattr(leadership, "POLL_SECONDS", 0)


def test_the_task_runs_only_during_leadership_and_is_cancelled_with_the_caller():
    async def run_terms():
        is_leader, events = asyncio.Event(), asyncio.Queue()

        async def run_work():
            events.put_nowait(("start", is_leader.is_set()))
            try:
                await asyncio.Future()
            finally:
                await asyncio.sleep(0)
                events.put_nowait(("end", is_leader.is_set()))

        task = asyncio.create_task(run_while_leader(is_leader.is_set, run_work))
        for _ in range(10):
            await asyncio.sleep(0)
        assert events.empty()
        for change_state, expected in (
            (is_leader.set, ("start", True)),
            (is_leader.clear, ("end", False)),
            (is_leader.set, ("start", True)),
            (task.cancel, ("end", True)),
        ):
            change_state()
            assert await events.get() == expected
        await asyncio.wait([task])
        assert task.cancelled()
        assert events.empty()

    asyncio.run(asyncio.wait_for(run_terms(), 10))


def test_an_exception_of_the_work_propagates():
    async def raise_error():
        raise ValueError("bug")

    with pytest.raises(ValueError, match="bug"):
        asyncio.run(asyncio.wait_for(run_while_leader(lambda: True, raise_error), 10))
