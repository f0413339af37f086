"""A protected run outlasts any change to its Submission."""

import pytest

from mlyard.api.submissions import Submission
from mlyard.cluster.workloads import runs
from support import objects, playing
from support.objects import A, B


def readiness(cluster):
    ready = Submission.parse(cluster.list("Submission")[0]).status.condition("Ready")
    return ready.status, ready.reason


@pytest.mark.parametrize("protect", [True, False])
def test_an_edit_waits_until_the_protected_run_has_ended(cluster, protect):
    cluster.submit(A, protect=True, deadline=100)
    cluster.submit(B, protect=protect, deadline=1)
    cluster.wait(50)
    assert cluster.phases == {A: "Running"}
    assert readiness(cluster) == ("False", "Protected")
    assert runs.current(cluster.runs(), B).spec.run_id == A
    cluster.end()
    assert (cluster.phases, readiness(cluster)) == ({A: "Succeeded", B: "Running"}, ("True", "Reconciled"))


def test_putting_the_submission_back_leaves_no_trace_of_the_edit(cluster):
    for run_id in (A, B, A):
        cluster.submit(run_id, protect=True)
    assert (cluster.starts, cluster.phases, readiness(cluster)[0]) == ([A], {A: "Running"}, "True")


@pytest.mark.parametrize("submitted", [False, True])
def test_a_deletion_waits_until_the_protected_run_is_cancelled(cluster, submitted):
    cluster.submit(A, protect=True, submitted=submitted)
    cluster.drop("Submission")
    cluster.settle()
    assert cluster.phases == {A: "Running"}
    assert readiness(cluster) == ("False", "Protected")
    cluster.ask(cancelled=True)
    assert cluster.list("Submission") == cluster.list("JobSet") == []


def test_it_goes_on_even_if_the_finalizer_is_taken_away(cluster):
    cluster.submit(A, protect=True)
    cluster.api.patch(cluster.list("Submission")[0], {"metadata": {"finalizers": None}})
    cluster.drop("Submission")
    cluster.settle()
    assert (cluster.list("Submission"), cluster.phases) == ([], {A: "Running"})


def test_protection_can_be_lifted_first_and_does_not_reach_back(cluster):
    cluster.submit(A, protect=True)
    cluster.submit(A)
    cluster.submit(B, protect=True)
    assert cluster.phases == {A: "Superseded", B: "Running"}


def test_a_queued_run_keeps_its_place_through_an_edit_and_is_given_up_on_deletion(cluster):
    cluster.add_pool(1, names=["a"])
    cluster.submit(B, "holder", roles=objects.workers(1, gpus=1))
    for run_id in (A, B):
        cluster.submit(run_id, protect=True, roles=objects.workers(1, gpus=1))
    [workload] = cluster.list("Workload", "job")
    assert (cluster.state(), workload["spec"]["active"]) == (("Waiting", "Protected"), False)
    cluster.submit(A, protect=True, roles=objects.workers(1, gpus=1))
    assert (cluster.state()[1], cluster.list("Workload", "job")[0]["metadata"]["uid"]) == (
        "Queued",
        workload["metadata"]["uid"],
    )
    cluster.drop("Submission", "job")
    cluster.settle()
    assert (cluster.state()[0], cluster.list("Submission", "job"), cluster.list("Workload", "job")) == (
        "Superseded",
        [],
        [],
    )


def test_it_outranks_every_job_from_before_its_first_pod_until_it_is_unprotected(cluster):
    def priority():
        return cluster.list("Workload")[0]["spec"]["priority"]

    cluster.add_pool(1)
    at_launch = []
    cluster.link.before = lambda method, kind, _: (
        (method, kind) == ("create", "JobSet") and at_launch.append(priority())
    )
    cluster.submit(A, protect=True, priority=5, roles=objects.workers(1, gpus=1))
    assert at_launch == [priority()] == [1_000_000]
    cluster.submit(A, priority=7, roles=objects.workers(1, gpus=1))
    assert priority() == 7
    cluster.submit(A, protect=True, roles=objects.workers(1, gpus=1))
    assert priority() == 1_000_000


def test_a_deletion_does_not_wait_for_a_protected_run_that_gave_back_borrowed_gpus(cluster):
    cluster.add_pool(1)
    cluster.submit(A, protect=True, roles=objects.workers(1, gpus=1))
    cluster.drop("Submission")
    playing.evict(cluster, "job")
    cluster.settle()
    assert (cluster.phases, cluster.list("Submission"), cluster.list("Workload")) == ({A: "Superseded"}, [], [])


def test_a_deletion_that_follows_the_lifting_of_protection_at_once_stops_the_run(cluster):
    cluster.submit(A, protect=True)
    cluster.put(objects.submission(A))
    cluster.drop("Submission")
    cluster.settle()
    assert cluster.phases == {A: "Superseded"}
