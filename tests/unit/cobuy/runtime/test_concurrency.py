import asyncio

from cobuy.runtime.concurrency import Notifier, TimeBudget


def test_time_budget_allows_the_burst_and_then_the_fraction():
    budget, worked_seconds = TimeBudget(fraction=0.1, burst_seconds=5), 0
    for now in range(1, 1_000):
        if not budget.get_delay(now):
            budget.record_work(1, now)
            worked_seconds += 1
    assert worked_seconds == 5 + 100


def test_notifier_wakes_a_waiter_only_when_the_predicate_holds():
    async def run():
        notifier, values, states = Notifier(), [], []
        waiter = asyncio.create_task(notifier.wait_until(lambda: len(values) == 2))
        for value in range(2):
            await asyncio.sleep(0)
            values.append(value)
            notifier.notify_all()
            await asyncio.sleep(0)
            states.append(waiter.done())
        return states

    assert asyncio.run(run()) == [False, True]
