"""Records that come back from a backup, or from an earlier release, start nothing that has run."""

import json

import pytest

from mlyard.api import resources
from support import CHECKOUT, objects
from support.objects import A, B, C

RECORDS = ("Run", "Experiment", "Trial")


def restore(cluster, *, from_0_1_0=False):
    """Lose the cluster, and create its records and Submissions anew, which drops each status."""
    saved = [obj for kind in (*RECORDS, "Submission") for obj in cluster.list(kind)]
    for obj in saved:
        cluster.api.patch(obj, {"metadata": {"finalizers": None}})
        cluster.api.delete(obj)
    for kind in ("JobSet", "Workload", "Pod"):
        cluster.drop(kind)
    for obj in saved:
        metadata = {key: obj["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
        if from_0_1_0:
            metadata["annotations"].pop(resources.STATUS_COPY, None)
        cluster.api.create({"kind": obj["kind"], "metadata": metadata, "spec": obj["spec"]})
    cluster.restart()
    cluster.wait(100)


@pytest.mark.parametrize("outcome", ["Completed", "Failed"])
def test_an_ended_run_comes_back_whole_and_does_not_run_again(cluster, outcome):
    cluster.submit(A)
    cluster.end("Failed")
    cluster.ask(retried=1)
    cluster.wait(7)
    cluster.end(outcome)
    before = cluster.run().status
    restore(cluster)
    after = cluster.run().status
    assert cluster.starts == [A, A]
    assert (after.but(conditions=()), after.reason) == (before.but(conditions=()), before.reason)


def test_a_run_that_was_going_is_not_started_unasked_and_one_that_waited_is(cluster):
    cluster.submit(A)
    cluster.submit(B, "next", after={"job": A})
    cluster.submit(C, "gpu", roles=objects.workers(1, gpus=1))
    restore(cluster)
    assert (cluster.starts, cluster.state()) == ([A], ("Cancelled", "OutcomeUnknown"))
    assert "`mlyard retry job`" in cluster.run().status.message
    cluster.add_pool(1)
    cluster.ask(retried=1)
    cluster.end(name="job")
    assert cluster.starts == [A, C, A, B]


def test_a_backup_of_0_1_0_starts_nothing_even_if_its_runs_were_once_retried(cluster):
    cluster.submit(A)
    cluster.end("Failed")
    cluster.ask(retried=1)
    cluster.end()
    restore(cluster, from_0_1_0=True)
    assert (cluster.starts, cluster.state()) == ([A, A], ("Cancelled", "OutcomeUnknown"))


@pytest.mark.parametrize("has_copy", [True, False])
@pytest.mark.parametrize(("holder", "phase"), [(False, "Running"), (True, "Waiting")])
def test_a_run_that_lost_only_its_status_goes_on(cluster, has_copy, holder, phase):
    cluster.add_pool(1, names=["a"])
    if holder:
        cluster.submit(B, "holder", roles=objects.workers(1, gpus=1))
    cluster.submit(A, roles=objects.workers(1, gpus=1))
    if not has_copy:
        cluster.api.patch(cluster.run().reference(), {"metadata": {"annotations": {resources.STATUS_COPY: None}}})
    cluster.api.replace(cluster.run().reference() | {"status": {}}, "status")
    cluster.settle()
    assert (cluster.state()[0], len(cluster.starts)) == (phase, 1)


def test_what_0_1_0_stored_gains_conditions_and_keeps_all_else(cluster):
    stored = json.loads((CHECKOUT / "tests/releases/0.1.0/live.json").read_text())
    for obj in stored:
        metadata = {key: obj["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
        cluster.put(obj | {"metadata": metadata})
    cluster.now = cluster.now.replace(year=2027)
    cluster.settle()
    assert cluster.link.created == []
    for old in (obj for obj in stored if obj["kind"] in RECORDS):
        new = cluster.api.get(old["kind"], old["metadata"]["name"], old["metadata"]["namespace"])
        old["status"].pop("conditions", None)
        assert (old["spec"], old["status"]) == (new["spec"], {key: new["status"][key] for key in old["status"]})
        assert resources.condition(new, "Finished")
    results = [each["status"]["metrics"] for each in cluster.list("Trial")[:2]]
    restore(cluster)
    assert {each["kind"] for each in cluster.link.created} <= {"Event"}
    assert [each["status"]["metrics"] for each in cluster.list("Trial")[:2]] == results
    assert cluster.list("Experiment")[0]["status"]["best"]["value"] == "5"


def test_the_copy_of_a_run_that_goes_on_is_not_rewritten_for_each_detail(cluster):
    cluster.submit(A)
    cluster.set_status(cluster.list("JobSet")[0], restarts=2)
    cluster.settle()
    copy = json.loads(cluster.run().metadata.annotations[resources.STATUS_COPY])
    assert (cluster.run().status.restarts, copy) == (2, {"phase": "Running", "startedAt": "2026-01-01T00:00:00Z"})
