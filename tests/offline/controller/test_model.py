"""Random histories of edits, requests, faults and kills, with the controller's promises checked after every write."""

import contextlib
import random

from mlyard.api import resources
from mlyard.api.base import Reason
from mlyard.cluster.nodes import usage
from mlyard.cluster.workloads import pods
from mlyard.controller import cache
from mlyard.controller.decisions import placing
from support import objects, playing
from support.controlled import KilledError
from support.objects import A, B

JOBS = {"one": objects.workers(1, 1), "pair": objects.workers(2, 1), "wide": objects.workers(1, 2), "cpu": None}
PROTECTED = "wide"
STEPS = 40


class History:
    def __init__(self, cluster, seed):
        self.cluster, self.random = cluster, random.Random(seed)
        self.ended, self.may_stop, self.told = {}, set(), []
        cluster.add_pool(2)
        cluster.link.before = self.check_write

    def check_write(self, method, kind, obj):
        if (method, kind) == ("create", "JobSet"):
            name, job = obj["metadata"]["name"], resources.labels_of(obj)[resources.NAME]
            assert name not in self.ended, "it runs again after its end"
            assert self.cluster.list("JobSet", job) == self.cluster.list("Pod", job) == [], "it runs beside itself"
            assert job == "cpu" or usage.is_admitted(self.cluster.api.get("Workload", name, objects.NAMESPACE))
        if (method, kind) == ("delete", "JobSet") and resources.labels_of(obj)[resources.NAME] == PROTECTED:
            name = obj["metadata"]["name"]
            assert name in self.may_stop or name in self.ended, "a protected run is stopped"
        if (method, kind) == ("delete", "Workload"):
            its = self.cluster.api.list(
                "Pod", labels={key: resources.labels_of(obj)[key] for key in resources.run_labels("", "")}
            )
            assert all(map(pods.has_ended, its)), "its quota goes before its pods"

    def step(self):
        job = self.random.choice(list(JOBS))
        change = self.random.choice(
            [self.edit] * 4 + [self.end] * 2 + [self.remove, self.cancel, self.retry, self.preempt]
        )
        self.told.append((change.__name__, job))
        change(job)
        self.cluster.stale = set(self.random.sample([*cache.WATCHED, "Workload"], self.random.choice([0, 0, 1, 3])))
        self.cluster.link.writes_until_killed = self.random.choice([None, self.random.randint(1, 12)])
        if self.random.random() < 0.8:
            with contextlib.suppress(KilledError):
                self.cluster.wait(1)

    def edit(self, job):
        self.cluster.put(objects.submission(self.random.choice([A, B]), job, roles=JOBS[job], protect=job == PROTECTED))

    def remove(self, job):
        self.cluster.drop("Submission", job)

    def end(self, job):
        for job_set in self.cluster.list("JobSet", job):
            if not (placing.is_over(job_set) or resources.is_leaving(job_set)):
                outcome = self.random.choice(["Completed", "Failed"])
                playing.end(self.cluster, job_set, outcome)
                self.ended[job_set["metadata"]["name"]] = outcome

    def cancel(self, job):
        for run in self.cluster.runs(job):
            if run.is_going:
                self.cluster.api.patch(run.reference(), {"spec": {"cancelled": True}})
                self.may_stop.add(run.name)

    def retry(self, job):
        for run in self.cluster.runs(job):
            if run.phase in ("Failed", "Cancelled") and not run.is_to_be_retried:
                self.cluster.api.patch(run.reference(), {"spec": {"retried": run.spec.retried + 1, "cancelled": None}})
                self.ended.pop(run.name, None)
                self.may_stop.add(run.name)

    def preempt(self, job):
        for workload in filter(usage.is_admitted, self.cluster.list("Workload", job) if job != PROTECTED else ()):
            playing.set_conditions(self.cluster, workload, playing.condition(self.cluster, "Evicted", "Preempted"))

    def calm_down(self):
        self.cluster.stale, self.cluster.link.writes_until_killed = set(), None
        self.cluster.wait(10)
        self.cluster.wait(10)


def pytest_generate_tests(metafunc):
    # Two histories are enough to compare the API servers.
    metafunc.parametrize("seed", range(2 if metafunc.config.getoption("--real-api") else 40))


def test_no_run_is_repeated_or_stopped_unasked_no_quota_leaks_and_every_run_ends(cluster, seed):
    history = History(cluster, seed)
    for _ in range(STEPS):
        history.step()
    history.calm_down()
    runs = [run for job in JOBS for run in cluster.runs(job)]
    assert Reason.JOB_SET_DELETED not in [run.status.reason for run in runs], history.told
    holding = {each["metadata"]["name"] for each in cluster.list("Workload") if usage.is_admitted(each)}
    assert holding == {run.name for run in runs if run.phase == "Running" and run.spec.submission != "cpu"}
    assert all(run.status.message and run.status.reason is not Reason.PENDING for run in runs if run.phase == "Waiting")

    for _ in range(2 * len(JOBS)):
        for job in JOBS:
            history.end(job)
        history.calm_down()
    for run in (run for job in JOBS for run in cluster.runs(job)):
        assert not run.is_going or run.status.reason is Reason.PROTECTED
        if history.ended.get(run.name) == "Completed" and not run.spec.cancelled:
            assert run.phase == "Succeeded"
    assert [each for each in cluster.list("Workload") if each["spec"]["active"] or usage.is_admitted(each)] == []
    assert playing.quotas(cluster) == {"mlyard-t4": 4}
