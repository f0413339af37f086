"""A mixed load while the leader and the API server are killed again and again."""

import collections
import contextlib
import random
import time

import pytest

from mlyard.errors import MlyardError
from support.api_server import fetched
from support.objects import NAMESPACE, A, B
from support.yard import eventually

SIZES = [(1, 0), (2, 0), (1, 1), (2, 1), (1, 2)]


class Load:
    def __init__(self, live):
        self.live, self.random = live, random.Random(1)
        self.jobs, self.cancelled, self.retried = [], set(), set()

    def go_on(self, *, add=True):
        with contextlib.suppress(MlyardError):
            runs = self.live.runs()
            if add and sum(not run.status.has_ended for run in runs) < 10:
                self._add()
            for run in runs:
                self._meddle(run)
        time.sleep(0.5)

    def _add(self):
        name = f"job{len(self.jobs)}"
        earlier = self.jobs[-1:] if len(self.jobs) % 5 == 2 else []
        self.live.submit(name, *self.random.choice(SIZES), after=dict.fromkeys(earlier, A))
        self.jobs.append(name)

    def _meddle(self, run):
        name, number = run.spec.submission, int(run.spec.submission.removeprefix("job"))
        if number % 5 == 3 and run.phase == "Running" and self.live.nodes_of(name) and name not in self.cancelled:
            self.live.api.patch(run.reference(), {"spec": {"cancelled": True}})
            self.cancelled.add(name)
        elif run.phase == "Cancelled" and name in self.cancelled - self.retried:
            self.live.api.patch(run.reference(), {"spec": {"cancelled": None, "retried": 1}})
            self.retried.add(name)
        elif number % 5 == 4 and run.spec.run_id == A and run.phase == "Succeeded":
            self.live.submit(name, 1, 1, run_id=B)
        elif (number % 5 != 3 or run.status.retried) and self.random.random() < 0.3:
            self.live.finish(name)


def leader_among(replicas):
    return next(
        (name for name, (_, metrics) in replicas.items() if "mlyard_leader 1.0" in (fetched(metrics) or "")), None
    )


@pytest.mark.parametrize(("leaders", "servers"), [(1, 1), pytest.param(20, 5, marks=pytest.mark.long)])
def test_nothing_is_lost_or_repeated(live, leaders, servers):
    server, load, takeovers = live.server, Load(live), []
    server.start_kueue()
    live.add_pool(2, taints=[])
    replicas = {name: server.start_controller(name) for name in ("one", "two")}
    for number in range(leaders):
        leader = eventually(
            lambda: (
                load.go_on()
                or (all(fetched(each[0]) is not None for each in replicas.values()) and leader_among(replicas))
            )
        )
        for _ in range(load.random.randint(4, 12)):
            load.go_on()
        leader = leader_among(replicas) or leader
        server.kill(leader)
        died, standby = time.monotonic(), {name: each for name, each in replicas.items() if name != leader}
        eventually(lambda standby=standby: load.go_on() or leader_among(standby))
        takeovers.append(time.monotonic() - died)
        replicas[leader] = server.start_controller(leader)
        if number % (leaders // servers) == 0:
            load.go_on()
            server.kill("kube-apiserver")
            server.start_api_server()

    def all_done():
        load.go_on(add=False)
        return [run.phase for run in live.runs()] == ["Succeeded"] * (len(load.jobs) + len(load.jobs[4::5]))

    eventually(all_done, 300)
    launches = collections.Counter({run.name: 2 if run.spec.submission in load.retried else 1 for run in live.runs()})
    assert {name: len(uids) for name, uids in live.job_sets.items()} == launches
    eventually(lambda: live.api.list("Workload", NAMESPACE) == [])
    print(f"{len(launches)} runs; the standby took over after {min(takeovers):.1f} to {max(takeovers):.1f} s")
