import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlyard.cluster.api import ApiError
from mlyard.controller import runs
from support.fake_api import FakeApi, KilledError


class Cluster(FakeApi):
    """Plays the parts of Pulumi and of JobSet."""

    def submit(self, run_id):
        spec = {"runId": run_id, "files": {"file-0": run_id}, "template": {"for": run_id}}
        if live := self.objects.get(("Submission", "ns", "job")):
            live["spec"] = spec
        else:
            self.create({"kind": "Submission", "metadata": {"name": "job", "namespace": "ns"}, "spec": spec})

    def end(self, outcome="Completed"):
        for job_set in self.list("JobSet"):
            if "status" not in job_set:
                self.patch(job_set, {"status": {"conditions": [{"type": outcome, "status": "True"}]}})

    def drop(self, kind):
        for obj in self.list(kind):
            self.delete(obj)

    def settle(self):
        assert any(runs.reconcile(self, "ns", "job") for _ in range(4))

    @property
    def phases(self):
        return {run["spec"]["runId"]: run.get("status", {}).get("phase") for run in self.list("Run")}

    @property
    def starts(self):
        return [name.removeprefix("job-") for kind, name in self.created if kind == "JobSet"]


@pytest.fixture
def cluster():
    made = Cluster()
    made.submit("a")
    made.settle()
    return made


def test_a_submission_starts_a_run_that_owns_its_job_set_and_its_files(cluster):
    [files], [job_set], [run] = (cluster.list(kind) for kind in ("ConfigMap", "JobSet", "Run"))
    assert (files["immutable"], files["binaryData"], job_set["spec"]) == (True, {"file-0": "a"}, {"for": "a"})
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in (files, job_set)} == {run["metadata"]["uid"]}
    assert cluster.phases == {"a": "Running"}


@pytest.mark.parametrize(("outcome", "phase"), [("Completed", "Succeeded"), ("Failed", "Failed")])
def test_an_ended_run_never_starts_again(cluster, outcome, phase):
    cluster.end(outcome)
    cluster.settle()
    for step in (lambda: cluster.drop("JobSet"), lambda: cluster.drop("Submission"), *map(submitting(cluster), "aba")):
        step()
        cluster.settle()
    assert (cluster.starts, cluster.phases["a"]) == (["a", "b"], phase)


def submitting(cluster):
    return lambda run_id: lambda: cluster.submit(run_id)


def test_a_revert_brings_back_a_run_that_was_superseded_before_it_ended(cluster):
    for run_id in "ba":
        cluster.submit(run_id)
        cluster.settle()
    assert (cluster.starts, cluster.phases) == (["a", "b", "a"], {"a": "Running", "b": "Superseded"})


def test_a_run_that_ends_as_it_is_superseded_counts_as_ended(cluster, monkeypatch):
    delete = cluster.delete
    monkeypatch.setattr(cluster, "delete", lambda obj, **options: (cluster.end(), delete(obj, **options)))
    cluster.submit("b")
    with pytest.raises(ApiError):
        cluster.settle()
    cluster.settle()
    assert cluster.phases == {"a": "Succeeded", "b": "Running"}


def test_a_run_and_a_deletion_wait_for_the_pods_of_the_run_before(cluster):
    labels = {"mlyard.dev/name": "job", "mlyard.dev/run-id": "a"}
    cluster.create({"kind": "Pod", "metadata": {"name": "slow", "namespace": "ns", "labels": labels}})
    cluster.submit("b")
    assert not any(runs.reconcile(cluster, "ns", "job") for _ in range(3))
    assert (cluster.starts, cluster.phases["b"]) == (["a"], "Waiting")
    cluster.drop("Submission")
    assert not runs.reconcile(cluster, "ns", "job")
    assert cluster.list("Submission")
    cluster.drop("Pod")
    cluster.settle()
    assert not cluster.list("Submission")


@pytest.mark.parametrize(("kinds", "phases"), [(["JobSet"], {"a": "Cancelled"}), (["Run", "JobSet"], {})])
def test_deleting_a_running_job_by_hand_does_not_start_it_over(cluster, kinds, phases):
    for kind in kinds:
        cluster.drop(kind)
    cluster.settle()
    assert (cluster.starts, cluster.phases) == (["a"], phases)


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "end", "remove"]), st.integers(1, 7)), max_size=12))
def test_a_controller_killed_after_any_write_runs_nothing_twice_and_nothing_at_once(steps):
    cluster, ended_at = Cluster(), {}
    for action, writes in steps:
        if action == "end":
            ended_at |= {js["spec"]["for"]: len(cluster.starts) for js in cluster.list("JobSet") if "status" not in js}
            cluster.end()
        elif action == "remove":
            cluster.drop("Submission")
        else:
            cluster.submit(action)
        cluster.writes_until_killed = writes
        with contextlib.suppress(KilledError):
            cluster.settle()
        cluster.writes_until_killed = None
        assert len(cluster.list("JobSet")) <= 1
        assert not any(run_id in cluster.starts[position:] for run_id, position in ended_at.items())
    cluster.settle()
    assert all(cluster.phases[run_id] == "Succeeded" for run_id in ended_at)
    for submission in cluster.list("Submission"):
        assert cluster.phases[submission["spec"]["runId"]] in ("Running", "Succeeded")
