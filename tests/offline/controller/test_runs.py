import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlyard.cluster.api import ApiError
from mlyard.controller import runs
from support.controlled import A, B, Cluster
from support.fake_api import KilledError


@pytest.fixture
def cluster():
    made = Cluster()
    made.submit(A)
    made.settle()
    return made


def test_a_submission_starts_a_run_that_owns_its_job_set_and_its_files(cluster):
    [files], [job_set], [run] = (cluster.list(kind) for kind in ("ConfigMap", "JobSet", "Run"))
    assert (files["immutable"], files["binaryData"], job_set["spec"]["for"]) == (True, {"file-0": A}, A)
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in (files, job_set)} == {run["metadata"]["uid"]}
    assert cluster.phases == {A: "Running"}


@pytest.mark.parametrize(("outcome", "phase"), [("Completed", "Succeeded"), ("Failed", "Failed")])
def test_an_ended_run_never_starts_again(cluster, outcome, phase):
    cluster.end(outcome)
    cluster.settle()
    for step in (
        lambda: cluster.drop("JobSet"),
        lambda: cluster.drop("Submission"),
        *map(submitting(cluster), [A, B, A]),
    ):
        step()
        cluster.settle()
    assert (cluster.starts, cluster.phases[A]) == ([A, B], phase)


def submitting(cluster):
    return lambda run_id: lambda: cluster.submit(run_id)


def test_a_revert_brings_back_a_run_that_was_superseded_before_it_ended(cluster):
    for run_id in [B, A]:
        cluster.submit(run_id)
        cluster.settle()
    assert (cluster.starts, cluster.phases) == ([A, B, A], {A: "Running", B: "Superseded"})


def test_a_run_that_ends_as_it_is_superseded_counts_as_ended(cluster, monkeypatch):
    delete = cluster.delete
    monkeypatch.setattr(cluster, "delete", lambda obj, **options: (cluster.end(), delete(obj, **options)))
    cluster.submit(B)
    with pytest.raises(ApiError):
        cluster.settle()
    cluster.settle()
    assert cluster.phases == {A: "Succeeded", B: "Running"}


def test_a_run_and_a_deletion_wait_for_the_pods_of_the_run_before(cluster):
    cluster.add_pod("worker", 0)
    cluster.submit(B)
    assert all(runs.reconcile(cluster, "ns", "job") == 1 for _ in range(3))
    assert (cluster.starts, cluster.phases[B]) == ([A], "Waiting")
    cluster.drop("Submission")
    assert runs.reconcile(cluster, "ns", "job") == 1
    assert cluster.list("Submission")
    cluster.drop("Pod")
    cluster.settle()
    assert not cluster.list("Submission")


@pytest.mark.parametrize(("kinds", "phases"), [(["JobSet"], {A: "Cancelled"}), (["Run", "JobSet"], {})])
def test_deleting_a_running_job_by_hand_does_not_start_it_over(cluster, kinds, phases):
    for kind in kinds:
        cluster.drop(kind)
    cluster.settle()
    assert (cluster.starts, cluster.phases) == ([A], phases)


@given(st.lists(st.tuples(st.sampled_from([A, B, "end", "remove"]), st.integers(1, 7)), max_size=12))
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
