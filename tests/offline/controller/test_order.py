"""Which run is due: after other jobs, on a schedule, and which old ones are trimmed."""

import datetime

import pytest

from mlyard.controller.decisions import history
from support import objects
from support.objects import NAMESPACE, A, B, C

HOURLY = {"cron": "0 * * * *", "timeZone": "UTC"}


@pytest.fixture
def at(cluster):
    def move(time):
        cluster.now = datetime.datetime.fromisoformat(time if "T" in time else f"2026-01-01T{time}Z")
        return cluster.settle()

    return move


def ticks(cluster):
    return [f"{run.spec.tick:%H:%M}" for run in cluster.runs() if run.spec.tick]


def test_a_follower_waits_says_when_its_predecessor_failed_and_goes_on_after_a_retry(cluster):
    cluster.submit(B, "next", after={"job": A}, roles=objects.workers(1, gpus=1))
    assert cluster.list("Run") == []
    cluster.submit(A)
    cluster.submit(C, "then", after={"next": B})
    assert (cluster.run("next").status.message, cluster.list("Workload")) == ("waiting for job to succeed", [])
    cluster.end("Failed")
    assert "job, which it comes after, failed" in cluster.run("next").status.message
    assert (cluster.run("then").status.blocked, cluster.state("then")[1]) == (True, "EarlierJobFailed")
    cluster.ask(retried=1)
    assert cluster.state("next") == ("Waiting", "EarlierJobIsGoing")
    cluster.end()
    assert (cluster.starts, len(cluster.list("Workload")), cluster.run("then").status.blocked) == ([A, A], 1, False)
    assert [run.spec.run_id for run in cluster.runs("next")] == [B]


@pytest.mark.parametrize("said", ["was cancelled", "was deleted"])
def test_a_follower_is_blocked_by_a_predecessor_that_will_never_succeed(cluster, said):
    cluster.submit(A)
    cluster.submit(B, "next", after={"job": A})
    if said == "was cancelled":
        cluster.ask(cancelled=True)
    else:
        cluster.drop("Run", "job")
        cluster.settle()
    assert (
        f"which it comes after, {said};" in cluster.run("next").status.message,
        cluster.run("next").status.blocked,
    ) == (True, True)


def test_a_follower_that_has_started_can_be_retried_without_its_predecessor(cluster):
    cluster.submit(A)
    cluster.submit(B, "next", after={"job": A})
    cluster.end()
    cluster.end("Failed")
    cluster.drop("Run", "job")
    cluster.ask("next", retried=1)
    assert cluster.starts == [A, B, B]


def test_a_schedule_runs_each_tick_once_never_overlapping_and_followers_get_that_ticks_folder(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    cluster.submit(B, "next", after={"job": A})
    assert (at("00:30"), cluster.starts) == (1800, [])
    at("01:00")
    at("03:10")
    assert ticks(cluster) == ["01:00"]
    first = cluster.run().spec.run_id
    cluster.end()
    [follower] = cluster.list("JobSet", "next")
    ids = follower["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["metadata"]["annotations"]["ids"]
    assert (ticks(cluster), ids.split()) == (["01:00", "03:00"], [cluster.run("next").spec.run_id, first])
    cluster.end(name="job")
    assert len(cluster.starts) == 3
    cluster.end()
    cluster.end()
    assert len(cluster.starts) == len(set(cluster.starts)) == 4


def test_derived_ids_are_those_of_0_1_0(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    cluster.submit(B, "next", after={"job": A})
    at("01:00")
    assert [cluster.run(name).spec.run_id for name in ("job", "next")] == ["7099d0486f", "146ee8e0bf"]


def test_a_blocked_follower_moves_on_to_the_next_tick(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    cluster.submit(B, "next", after={"job": A})
    at("01:00")
    cluster.end("Failed")
    at("02:00")
    cluster.end(name="job")
    assert [run.phase for run in cluster.runs("next")] == ["Superseded", "Running"]


def test_a_tick_waits_for_a_retry_that_was_asked_for(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    at("01:00")
    cluster.end("Failed")
    cluster.api.patch(cluster.run().reference(), {"spec": {"retried": 1}})
    at("02:00")
    assert (ticks(cluster), cluster.state()[0]) == (["01:00"], "Running")


def test_editing_or_removing_a_schedule_starts_nothing(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    at("01:00")
    cluster.end()
    at("01:20")
    for fields in ({"schedule": HOURLY | {"cron": "10 * * * *"}}, {"schedule": HOURLY}, {}):
        cluster.submit(A, **fields)
    assert (len(cluster.starts), "nextTick" in cluster.list("Submission")[0]["status"]) == (1, False)


def test_a_new_version_of_a_scheduled_job_waits_for_the_next_tick(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    at("01:00")
    cluster.submit(B, schedule=HOURLY)
    status = cluster.list("Submission")[0]["status"]
    assert (len(cluster.starts), status["declared"], status.get("runId")) == (1, B, None)


def test_a_tick_in_the_hour_that_a_clock_change_repeats_runs_once(cluster, at):
    at("2026-10-25T00:00Z")
    cluster.submit(A, schedule={"cron": "30 2 * * *", "timeZone": "Europe/Berlin"})
    for time in ("00:30", "01:00", "01:30", "02:00"):
        at(f"2026-10-25T{time}Z")
        cluster.end()
    assert ticks(cluster) == ["00:30"]


def test_old_records_are_trimmed_but_not_one_that_keeps_a_declared_run_from_starting_again(cluster, at, monkeypatch):
    monkeypatch.setattr(history, "RUNS_KEPT", 2)
    cluster.submit(A)
    cluster.add_pod("chief", 0, "Succeeded")
    cluster.end()
    cluster.drop("Pod")
    assert len(cluster.list("ConfigMap")) == 2
    cluster.submit(B, schedule=HOURLY)
    for hour in range(1, 5):
        at(f"{hour:02}:00")
        cluster.end()
    assert [(run.spec.number, run.status.trimmed) for run in cluster.runs()] == [(1, True), (4, False), (5, False)]
    assert [cluster.api.get("ConfigMap", name, NAMESPACE) for name in (f"job-{A}", f"job-{A}-logs")] == [None, None]
    cluster.submit(A)
    assert cluster.starts.count(A) == 1


def test_trimming_does_not_cost_a_queued_follower_its_place(cluster, at, monkeypatch):
    monkeypatch.setattr(history, "RUNS_KEPT", 2)
    cluster.submit(A, schedule=HOURLY)
    cluster.submit(B, "next", after={"job": A}, roles=objects.workers(1, gpus=1))
    for hour in range(1, 5):
        at(f"{hour:02}:00")
        cluster.end(name="job")
    assert [run.phase for run in cluster.runs("next")] == ["Waiting"]
    assert ticks(cluster) == ["01:00", "03:00", "04:00"]
    cluster.ask("next", cancelled=True)
    at("05:00")
    assert ticks(cluster) == ["04:00", "05:00"]


def test_only_the_newest_submitted_jobs_that_ended_are_kept(cluster, monkeypatch):
    monkeypatch.setattr(history, "SUBMITTED_JOBS_KEPT", 1)
    for run_id, name in ((A, "old"), (B, "new"), (C, "going")):
        cluster.wait(1)
        cluster.end()
        cluster.submit(run_id, name, submitted=True)
    assert [each["metadata"]["name"] for each in cluster.list("Submission")] == ["going", "new"]


def test_an_old_submitted_job_that_is_retried_just_then_stays(cluster, monkeypatch):
    for run_id, name in ((A, "old"), (B, "new")):
        cluster.submit(run_id, name, submitted=True)
        cluster.wait(1)
        cluster.end("Failed")
    monkeypatch.setattr(history, "SUBMITTED_JOBS_KEPT", 1)
    cluster.ask("old", retried=1)
    assert cluster.state("old")[0] == "Running"
