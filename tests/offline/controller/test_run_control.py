"""What the controller does around a run: order, time, failures, notices and history."""

import base64
import datetime
import http.server
import json
import threading

import pytest

from mlyard.cluster.workloads import logs
from mlyard.cluster.workloads import runs as people
from mlyard.controller import order, records
from support.controlled import A, B, C, Cluster

HOURLY = {"cron": "0 * * * *", "timeZone": "UTC"}


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def at(monkeypatch, cluster):
    def move(time):
        now = datetime.datetime.fromisoformat(time if "T" in time else f"2026-01-01T{time}Z")
        monkeypatch.setattr(order, "_now", lambda: now)
        return cluster.settle()

    return move


def ago(seconds):
    return records.stamp(datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds))


def ticks(cluster):
    return [run["spec"]["tick"][11:16] for run in cluster.list("Run") if "tick" in run["spec"]]


def exits(code, second, reason="Error"):
    return {"phase": "Failed", "terminated": {"exitCode": code, "finishedAt": f"00:{second:02}", "reason": reason}}


def test_a_follower_waits_says_when_its_predecessor_failed_and_goes_on_after_a_retry(cluster):
    cluster.submit(A)
    cluster.submit(B, "next", after={"job": A}, queue={"pool": "t4", "priority": 0, "asks": []})
    cluster.submit(C, "then", after={"next": B})
    cluster.settle()
    assert (cluster.run("next")["status"]["message"], cluster.list("Workload")) == ("waiting for job to succeed", [])
    cluster.end("Failed")
    cluster.settle()
    assert "job, which it comes after, failed" in cluster.run("next")["status"]["message"]
    assert cluster.run("then")["status"]["blocked"]
    cluster.patch(cluster.run(), {"spec": {"retried": 1}})
    cluster.settle()
    cluster.end()
    cluster.settle()
    assert (cluster.starts, len(cluster.list("Workload"))) == ([A, A], 1)
    assert "blocked" not in cluster.run("then")["status"]


def test_a_schedule_runs_each_tick_once_never_overlapping_and_followers_get_that_ticks_folder(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    cluster.submit(B, "next", after={"job": A})
    assert (at("00:30"), cluster.starts) == (1800, [])
    at("01:00")
    at("03:10")
    assert ticks(cluster) == ["01:00"]
    first = cluster.run()["spec"]["runId"]
    cluster.end()
    at("03:20")
    [follower] = cluster.list("JobSet", labels={"mlyard.dev/name": "next"})
    assert (ticks(cluster), follower["spec"]["after"]) == (["01:00", "03:00"], [first])
    assert follower["spec"]["for"] == cluster.run("next")["spec"]["runId"] != B
    cluster.end(name="job")
    at("03:30")
    assert len(cluster.starts) == 3
    cluster.end()
    at("03:40")
    assert len(set(cluster.starts)) == 4


def test_editing_or_removing_a_schedule_starts_nothing(cluster, at):
    cluster.submit(A, schedule=HOURLY)
    at("00:30")
    at("01:00")
    cluster.end()
    for fields in ({"schedule": HOURLY | {"cron": "10 * * * *"}}, {}, {"schedule": HOURLY}):
        cluster.submit(A, **fields)
        at("01:20")
    assert len(cluster.starts) == 1


def test_a_tick_in_the_hour_that_a_clock_change_repeats_runs_once(cluster, at):
    cluster.submit(A, schedule={"cron": "30 2 * * *", "timeZone": "Europe/Berlin"})
    for time in ("00:00", "00:30", "01:00", "01:30", "02:00"):
        at(f"2026-10-25T{time}Z")
        cluster.end()
    assert ticks(cluster) == ["00:30"]


def test_a_cancelled_run_stays_so_through_later_commits(cluster):
    cluster.submit(A)
    cluster.settle()
    cluster.patch(cluster.run(), {"spec": {"cancelled": True}})
    for run_id in (A, B, A):
        cluster.submit(run_id)
        cluster.settle()
    assert (cluster.starts, cluster.phases[A], cluster.list("JobSet")) == ([A, B], "Cancelled", [])


def test_a_deadline_counts_running_time_and_a_retry_renews_it(cluster):
    cluster.submit(A, deadline=100)
    assert 95 < cluster.settle() <= 100
    cluster.patch(cluster.run(), {"status": {"runningSince": ago(3600), "gpus": 4}})
    cluster.settle()
    [past] = people.history(cluster.list("Run"))
    assert (past.outcome, past.reason, round(past.gpu_hours, 1)) == ("Failed", "it reached its deadline", 4)
    assert cluster.list("JobSet") == []
    cluster.patch(cluster.run(), {"spec": {"retried": 1}})
    assert (95 < cluster.settle() <= 100, cluster.phases[A]) == (True, "Running")


@pytest.mark.parametrize(
    ("ended", "reason"),
    [
        ({0: exits(1, 41), 9: exits(3, 1)}, "worker-9 failed first: exits with code 3"),
        ({0: exits(1, 1), 1: exits(137, 1, "OOMKilled")}, "worker-1 failed first: out of memory"),
        ({}, "a task's pod was deleted or lost"),
    ],
)
def test_the_first_task_that_failed_is_named_and_its_log_outlives_its_pod(cluster, ended, reason):
    cluster.submit(A)
    cluster.settle()
    for index, state in ended.items():
        cluster.add_pod("worker", index, **state)
    cluster.end("Failed")
    cluster.settle()
    cluster.drop("Pod")
    cluster.settle()
    assert people.reason(cluster.run()).startswith(reason)
    assert logs.saved(cluster, cluster.run()).keys() == {f"worker-{index}" for index in ended}


@pytest.mark.parametrize(("answer", "phase"), [("typo: not found", "Failed"), ("i/o timeout", "Running")])
def test_a_refused_image_fails_the_run_sooner_than_a_registry_that_is_down(cluster, answer, phase):
    cluster.submit(A)
    cluster.settle()
    cluster.add_pod("worker", 0, "Pending", waiting={"reason": "ErrImagePull", "message": answer})
    cluster.settle()
    cluster.patch(cluster.run(), {"status": {"stuckSince": ago(30)}})
    cluster.settle()
    assert (cluster.phases[A], bool(cluster.list("JobSet"))) == (phase, phase == "Running")


def test_an_evaluator_that_does_not_end_is_stopped_after_its_grace_and_the_run_succeeds(cluster):
    cluster.submit(A, evaluatorGrace=60)
    cluster.settle()
    cluster.patch(cluster.list("JobSet")[0], {"status": {"replicatedJobsStatus": [{"name": "chief", "succeeded": 1}]}})
    assert (55 < cluster.settle() <= 60, cluster.phases[A]) == (True, "Running")
    cluster.patch(cluster.run(), {"status": {"trainedAt": ago(61)}})
    cluster.settle()
    assert (cluster.phases[A], cluster.list("JobSet")) == ("Succeeded", [])


def test_the_webhook_hears_of_each_failure_once_and_its_url_is_in_no_log(cluster, caplog):
    heard, answers = [], [500]

    class Webhook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(answers.pop() if answers else 204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = base64.b64encode(f"http://127.0.0.1:{server.server_port}/s3cret".encode()).decode()
        cluster.create(
            {"kind": "Secret", "metadata": {"name": "mlyard-notify", "namespace": "ns"}, "data": {"url": url}}
        )
        cluster.submit(A)
        for retried in (1, 2):
            cluster.settle()
            cluster.end("Failed")
            cluster.settle()
            cluster.patch(cluster.run(), {"spec": {"retried": retried}})
        cluster.settle()
        cluster.end()
        cluster.settle()
        server.shutdown()
    assert [each["id"][-1] for each in heard] == ["0", "0", "1"]
    assert ("HTTP 500" in caplog.text, "s3cret" in caplog.text) == (True, False)


def test_old_records_are_trimmed_but_not_one_that_keeps_a_declared_run_from_starting_again(cluster, at):
    cluster.submit(A)
    cluster.settle()
    cluster.end()
    cluster.submit(B, schedule=HOURLY)
    for hour in range(24):
        at(f"{hour:02}:00")
        cluster.end()
    assert len(cluster.list("Run")) == records.RUNS_KEPT + 1
    assert cluster.get("ConfigMap", f"job-{A}", "ns") is None
    cluster.submit(A)
    cluster.settle()
    assert cluster.starts.count(A) == 1


def test_only_the_newest_submitted_jobs_are_kept(cluster, monkeypatch):
    monkeypatch.setattr(records, "SUBMITTED_JOBS_KEPT", 1)
    for run_id, name in ((A, "old"), (B, "new"), (C, "going")):
        cluster.end()
        cluster.settle()
        cluster.submit(run_id, name, {"mlyard.dev/submitted": "true"})
        cluster.settle()
    assert [each["metadata"]["name"] for each in cluster.list("Submission")] == ["new", "going"]
