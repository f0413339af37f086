"""A run starts once, and only stops for a reason."""

import contextlib
import logging
import math

import pytest

from mlyard.api import resources
from mlyard.api.submissions import Submission
from support import objects, playing
from support.controlled import KilledError
from support.objects import NAMESPACE, A, B


@pytest.fixture
def going(cluster):
    cluster.submit(A)
    return cluster


def conditions(run):
    return {each.type: (each.status, each.reason) for each in run.status.conditions}


def test_a_submission_starts_a_run_that_owns_its_job_set_and_its_files(going):
    [files], [job_set], run = going.list("ConfigMap"), going.list("JobSet"), going.run()
    assert (files["immutable"], files["binaryData"]) == (True, {"file-0": "b25l"})
    assert files["data"]["MLYARD_CHIEF_HOSTS"] == f"job-{A}-chief-0-0.job-{A}:2222"
    assert files["data"]["MLYARD_EXECUTION"] == str(0xAAAAAAA)
    assert {each["metadata"]["ownerReferences"][0]["uid"] for each in (files, job_set)} == {run.metadata.uid}
    assert (going.state(), run.status.started_at, run.spec.number) == (("Running", "Started"), going.now, 1)
    assert going.list("Submission")[0]["status"]["runId"] == A


def test_each_transition_is_a_condition_an_event_and_one_log_line(cluster, caplog):
    caplog.set_level(logging.INFO)
    cluster.submit(A)
    assert conditions(cluster.run())["Running"] == ("True", "Started")
    cluster.wait(5)
    cluster.end()
    run = cluster.run()
    assert [kind for kind, (holds, _) in conditions(run).items() if holds == "True"] == ["Completed", "Finished"]
    assert run.status.condition("Finished").last_transition_time == run.status.ended_at == cluster.now
    assert (run.status.seconds, run.status.running_since, run.status.message) == (5, None, "")
    assert cluster.events(run.name) == [each.reason for each in caplog.records] == ["Pending", "Started", "Completed"]
    assert (caplog.records[-1].phase, caplog.records[-1].object) == ("Succeeded", run.name)


def test_a_settled_job_costs_no_write_and_no_timer_even_after_a_restart(going):
    for change in (going.settle, going.end):
        change()
        before = len(going.link.writes)
        going.restart()
        assert (going.settle(), going.link.writes[before:]) == (math.inf, [])


@pytest.mark.parametrize(("outcome", "phase"), [("Completed", "Succeeded"), ("Failed", "Failed")])
def test_an_ended_run_never_starts_again(going, outcome, phase):
    going.end(outcome)
    assert len(going.list("JobSet")) == 1
    for kind in ("JobSet", "Submission"):
        going.drop(kind)
        going.settle()
    for run_id in (A, B, A):
        going.submit(run_id)
    assert (going.starts, going.phases[A]) == ([A, B], phase)


def test_a_revert_brings_back_a_run_that_was_superseded_before_it_ended(going):
    going.submit(B)
    assert going.runs()[0].status.reason == "Superseded"
    going.submit(A)
    assert (going.starts, going.phases) == ([A, B, A], {A: "Running", B: "Superseded"})


def test_a_run_that_ends_as_it_is_superseded_counts_as_ended(going):
    def end_just_before(method, kind, _):
        if (method, kind) == ("delete", "JobSet") and going.starts == [A]:
            going.end(settle=False)

    going.link.before = end_just_before
    going.submit(B)
    assert going.phases == {A: "Succeeded", B: "Running"}


@pytest.mark.parametrize(("outcome", "phase"), [("Completed", "Succeeded"), ("Failed", "Superseded")])
def test_a_job_set_that_is_being_stopped_can_still_succeed_but_not_fail(going, outcome, phase):
    going.players = []
    going.submit(B)
    going.end(outcome)
    assert going.phases == {A: phase, B: "Waiting"}


def test_a_run_and_a_deletion_wait_for_the_pods_of_the_run_before(going):
    going.add_pod("worker", 0)
    going.submit(B)
    assert (going.starts, going.state()) == ([A], ("Waiting", "PodsAreStopping"))
    going.drop("Submission")
    going.settle()
    assert (len(going.list("Submission")), going.phases[B]) == (1, "Superseded")
    going.drop("Pod")
    going.settle()
    assert not going.list("Submission")


@pytest.mark.parametrize(("kind", "phases"), [("JobSet", {A: "Cancelled"}), ("Run", {})])
def test_deleting_a_running_job_by_hand_does_not_start_it_over(going, kind, phases):
    going.drop(kind)
    going.settle()
    assert (going.starts, going.phases, going.list("JobSet")) == ([A], phases, [])
    assert [run.status.reason for run in going.runs()] in ([], ["JobSetDeleted"])


def test_a_cancelled_run_stays_so_through_later_commits(going):
    going.ask(cancelled=True)
    for run_id in (A, B, A):
        going.submit(run_id)
    assert (going.starts, going.runs()[0].status.reason, going.list("JobSet")) == ([A, B], "Cancelled", [])


def test_a_cancel_that_follows_a_retry_at_once_wins(going):
    going.ask(cancelled=True, retried=1)
    assert (going.starts, going.phases) == ([A], {A: "Cancelled"})


def test_a_retry_forgets_the_failure_and_keeps_the_time_that_was_spent(going):
    began = going.now
    going.wait(30)
    going.add_pod("chief", 0, "Failed", terminated={"exitCode": 3})
    going.end("Failed")
    going.drop("Pod")
    going.ask(retried=1)
    status = going.run().status
    assert (going.starts, status.phase, status.retried, status.logs_saved) == ([A, A], "Running", 1, False)
    assert (status.failure, status.ended_at, status.started_at, status.seconds) == (None, None, began, 30)
    assert "Retried" in going.events(going.run().name)


def test_a_retry_of_a_run_that_is_no_longer_declared_starts_nothing(going):
    going.end("Failed")
    going.submit(B)
    going.api.patch(going.runs()[0].reference(), {"spec": {"retried": 1}})
    going.settle()
    assert (going.starts, going.phases[A]) == ([A, B], "Failed")


def test_a_retry_after_an_upgrade_gets_the_files_that_go_with_its_template(going):
    going.end("Failed")
    going.submit(A, files={"file-0": "dHdv", "file-1": "bmV3"})
    going.ask(retried=1)
    files = going.api.get("ConfigMap", f"job-{A}", NAMESPACE)
    assert (going.starts, files["binaryData"]) == ([A, A], {"file-0": "dHdv", "file-1": "bmV3"})


def test_a_stale_read_cancels_no_healthy_run(going):
    going.process.cache.remove(("JobSet", NAMESPACE, f"job-{A}"))
    going.stale = {"JobSet"}
    going.settle()
    assert (going.phases, going.starts) == ({A: "Running"}, [A])


@pytest.mark.parametrize("kind", ["JobSet", "Submission"])
def test_a_404_for_a_whole_kind_stops_no_healthy_run(going, kind):
    going.process.cache.remove(resources.key_of(going.list(kind)[0]))
    going.stale = {kind}
    going.refuse(lambda method, its_kind, obj: obj is None and its_kind == kind, 404)
    going.settle()
    assert (going.phases, len(going.list("JobSet"))) == ({A: "Running"}, 1)
    going.stale = set()
    going.mend()
    assert (going.phases, going.starts, going.list("Submission")[0]["status"]["conditions"][1:]) == (
        {A: "Running"},
        [A],
        [],
    )


def test_a_stale_read_starts_no_run_again(cluster):
    cluster.refuse(lambda method, kind, _: (method, kind) == ("create", "JobSet"))
    cluster.submit(A)
    cluster.stale = {"Run", "JobSet"}
    cluster.set_status(cluster.run().reference(), phase="Succeeded")
    cluster.mend()
    assert cluster.starts == []


@pytest.mark.parametrize("writes", range(1, 18))
def test_a_kill_while_launching_keeps_the_count_of_gpus_and_the_run_can_be_preempted(cluster, writes):
    cluster.add_pool(2)
    cluster.link.writes_until_killed = writes
    with contextlib.suppress(KilledError):
        cluster.submit(A, roles=objects.workers(2, gpus=2))
    cluster.link.writes_until_killed = None
    cluster.settle()
    assert (cluster.starts, cluster.run().status.gpus) == ([A], 4)
    playing.evict(cluster, "job")
    cluster.settle()
    assert (cluster.starts, cluster.phases) == ([A, A], {A: "Running"})


def test_a_run_that_began_and_ended_while_the_controller_was_down_has_its_times(cluster):
    def die_on_seeing_it(method, kind, _):
        if cluster.starts and not cluster.run().status.started_at:
            cluster.link.before = lambda *_: None
            raise KilledError

    cluster.link.before = die_on_seeing_it
    with pytest.raises(KilledError):
        cluster.submit(A)
    cluster.now = cluster.now.replace(minute=1)
    cluster.end(settle=False)
    cluster.wait(3600)
    assert (cluster.phases, cluster.run().status.seconds, cluster.run().status.ended_at.minute) == (
        {A: "Succeeded"},
        60,
        1,
    )


def test_an_error_is_shown_on_the_run_that_it_holds_back_and_on_no_other(cluster):
    cluster.add_pool(2)
    cluster.refuse(lambda method, kind, _: (method, kind) == ("create", "Workload"), message="failed calling webhook")
    cluster.submit(A, roles=objects.workers(1, gpus=1))
    cluster.submit(B, "other")
    status = cluster.run().status
    assert (status.phase, status.message) == ("Waiting", "in the queue")
    assert status.problem == "the cluster does not accept its Workload: failed calling webhook"
    assert (cluster.state("other")[0], cluster.run("other").status.problem) == ("Running", None)
    cluster.settle()
    assert cluster.events(cluster.run().name).count("Error") == 1
    cluster.mend()
    assert (cluster.state()[0], cluster.run().status.problem) == ("Running", None)


def test_an_error_before_there_is_a_run_is_shown_on_the_submission(cluster):
    cluster.refuse(lambda method, kind, _: (method, kind) == ("create", "Run"), 403, "exceeded quota")
    cluster.submit(A)
    assert "exceeded quota" in Submission.parse(cluster.list("Submission")[0]).status.problem
    cluster.mend()
    assert cluster.phases == {A: "Running"}


@pytest.mark.parametrize(
    ("said", "submitted", "commit"),
    [
        ({}, False, "deployed"),
        ({}, True, None),
        ({"commit": "own"}, True, "own"),
        ({"pin": "p", "commit": "c"}, False, "p"),
    ],
)
def test_a_run_records_its_commit_and_its_owner(cluster, said, submitted, commit):
    cluster.api.apply(
        {"kind": "Namespace", "metadata": {"name": NAMESPACE, "annotations": {resources.APPLYING: "deployed"}}}, "up"
    )
    wanted = objects.submission(A, submitted=submitted)
    wanted["metadata"]["annotations"] |= {f"mlyard.dev/{key}": each for key, each in (said | {"owner": "me"}).items()}
    cluster.put(wanted)
    cluster.settle()
    facts = cluster.run().metadata.annotations
    assert (facts.get(resources.COMMIT), facts[resources.OWNER]) == (commit, "me")
    cluster.drop("Submission")
    assert len(cluster.list("Submission")) == (0 if submitted else 1)
    cluster.settle()
    assert cluster.phases == ({} if submitted else {A: "Superseded"})


def test_a_run_without_gpus_counts_none_and_says_that_it_was_retried(going):
    going.end("Failed")
    going.ask(retried=1)
    said = {each["reason"]: each["message"] for each in going.link.created if each["kind"] == "Event"}
    assert (going.run().status.gpus, said["Retried"]) == (0, "retried")


def test_a_running_run_that_0_1_0_started_keeps_its_times_and_counts(going):
    began = going.now
    going.wait(10)
    stored = {"phase": "Running", "message": "", "gpus": 4, "startedAt": "2025-12-31T00:00:00Z"}
    going.api.replace(going.run().reference() | {"status": stored | {"runningSince": resources.stamp(began)}}, "status")
    going.end()
    status = going.run().status
    assert (status.gpus, status.seconds, status.started_at.year, going.starts) == (4, 10, 2025, [A])


def test_a_deleted_submission_stays_until_its_run_is_recorded_as_stopped(going):
    going.refuse(lambda method, kind, _: (method, kind) == ("replace", "Run"))
    going.drop("Submission")
    going.drop("JobSet")
    going.settle()
    assert len(going.list("Submission")) == 1
    going.mend()
    assert going.list("Submission") == []
