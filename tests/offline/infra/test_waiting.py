import asyncio

from mlyard.cluster.workloads import rollouts
from mlyard.infra import waiting


def test_a_waiter_that_is_woken_does_not_sit_out_the_pause_that_a_slow_poll_earned(monkeypatch):
    monkeypatch.setattr(waiting, "_PAUSE_FOR_EACH_SECOND_OF_POLLING", 1e12)
    monkeypatch.setattr(rollouts.Watch, "pending", lambda watch, asked: {})

    async def wait_twice():
        waiter = waiting.Waiter(api=None)
        await waiter.until_ready([rollouts.Workload("Deployment", "demo", "first")])
        second = asyncio.create_task(waiter.until_ready([rollouts.Workload("Deployment", "demo", "second")]))
        done_before, _ = await asyncio.wait([second], timeout=0.05)
        waiter.wake()
        done_after, _ = await asyncio.wait([second], timeout=30)
        return len(done_before), len(done_after)

    assert asyncio.run(wait_twice()) == (0, 1)
