"""How a run that has started comes to its end, and who is told."""

import base64
import http.server
import json
import math
import threading

import pytest

from mlyard.api import resources
from mlyard.cluster.workloads import logs, runs
from support import objects, playing
from support.objects import NAMESPACE, A, B


def exits(code, second, reason="Error"):
    ended = {"exitCode": code, "finishedAt": f"2026-01-01T00:00:{second:02}Z", "reason": reason}
    return {"phase": "Failed", "terminated": ended}


def saved(cluster):
    return sorted(logs.saved(cluster.api, cluster.runs()[0]))


def test_a_deadline_counts_running_time_and_a_retry_renews_it(cluster):
    assert (cluster.submit(A, deadline=100), cluster.wait(99), cluster.state()[0]) == (100, 1, "Running")
    cluster.wait(1)
    [past] = runs.history(cluster.runs())
    assert (past.outcome, past.reason, past.seconds) == ("Failed", "it reached its deadline", 100)
    assert (cluster.list("JobSet"), cluster.state()[1]) == ([], "DeadlineExceeded")
    cluster.wait(500)
    assert (cluster.ask(retried=1), cluster.state()[0]) == (100, "Running")
    assert cluster.submit(A, deadline=300) == 300


@pytest.mark.parametrize(
    ("ended", "reason"),
    [
        ({0: exits(1, 41), 9: exits(3, 1)}, "worker-9 failed first: exits with code 3; no retry is left"),
        ({0: exits(127, 1), 1: exits(128, 1, "OOMKilled")}, "worker-1 failed first: out of memory"),
        ({}, "a task's pod was deleted or lost"),
    ],
)
def test_the_first_task_that_failed_is_named_and_its_log_outlives_its_pod(cluster, ended, reason):
    cluster.submit(A)
    for index, state in ended.items():
        cluster.add_pod("worker", index, **state)
    cluster.end("Failed")
    cluster.drop("Pod")
    cluster.settle()
    assert runs.explanation(cluster.run()).startswith(reason)
    assert (saved(cluster), cluster.state()) == ([f"worker-{index}" for index in ended], ("Failed", "Failed"))


def test_among_parameter_servers_a_workers_last_failure_counts_unless_a_server_failed(cluster):
    cluster.submit(A)
    server = cluster.add_pod("ps", 0)
    for index in (0, 1):
        cluster.add_pod("worker", index, **exits(1, index))
    cluster.settle()
    assert cluster.run().status.failure.task == "worker-1"
    cluster.api.delete(server)
    cluster.add_pod("ps", 0, **exits(1, 30))
    cluster.settle()
    assert cluster.run().status.failure.task == "ps-0"


def test_an_evicted_pod_and_an_earlier_attempts_failure_are_not_blamed(cluster):
    cluster.submit(A)
    cluster.add_pod("worker", 0, **exits(1, 1))
    cluster.settle()
    cluster.drop("Pod")
    cluster.set_status(cluster.list("JobSet")[0], restarts=1)
    evicted = cluster.add_pod("worker", 1, labels={"jobset.sigs.k8s.io/restart-attempt": "1"}, **exits(137, 2))
    playing.set_conditions(cluster, evicted, playing.condition(cluster, "DisruptionTarget"))
    cluster.settle()
    assert (cluster.run().status.restarts, cluster.run().status.failure.task) == (1, "worker-0")
    cluster.end("Failed")
    assert (cluster.run().status.failure, "deleted or lost" in cluster.run().status.message) == (None, True)


def test_the_logs_of_the_first_four_of_each_role_are_saved_before_a_run_is_stopped(cluster):
    cluster.submit(A)
    for index in range(1, 6):
        cluster.add_pod("worker", index)
        cluster.add_pod("executor", 0, labels={resources.EXECUTOR_ID: str(index)})
    cluster.settle()
    assert saved(cluster) == []
    cluster.submit(B)
    assert saved(cluster) == [*(f"executor-{n}" for n in (1, 2, 3, 4)), *(f"worker-{n}" for n in (1, 2, 3))]


def test_a_cancelled_runs_logs_count_as_saved_only_once_its_pods_have_ended(cluster):
    cluster.submit(A)
    pod = cluster.add_pod("worker", 0)
    cluster.ask(cancelled=True)
    assert (saved(cluster), cluster.run().status.logs_saved) == (["worker-0"], False)
    cluster.link.logs[pod["metadata"]["name"]] = "last words"
    cluster.set_status(pod, phase="Failed")
    cluster.settle()
    assert (logs.saved(cluster.api, cluster.run()), cluster.run().status.logs_saved) == (
        {"worker-0": ["last words"]},
        True,
    )


@pytest.mark.parametrize(
    ("reason", "answer", "seconds"),
    [
        ("ErrImagePull", "typo: NOT FOUND", 20),
        ("ErrImagePull", "i/o timeout", 600),
        ("CreateContainerConfigError", "secret not found", 600),
    ],
)
def test_a_refused_image_fails_the_run_sooner_than_a_trouble_that_may_pass(cluster, reason, answer, seconds):
    cluster.submit(A, deadline=1000)
    cluster.add_pod("worker", 0, "Pending", waiting={"reason": reason, "message": answer})
    assert (cluster.settle(), cluster.wait(seconds - 1), cluster.state()[0]) == (seconds, 1, "Running")
    cluster.wait(1)
    assert (cluster.state(), cluster.list("JobSet")) == (("Failed", "CannotStart"), [])
    assert answer in cluster.run().status.failure.cause


def test_a_trouble_that_passed_or_of_a_pod_that_is_not_needed_fails_nothing(cluster):
    refused = {"reason": "ErrImagePull", "message": "not found"}
    cluster.submit(A)
    pod = cluster.add_pod("worker", 0, "Pending", waiting=refused)
    cluster.add_pod("evaluator", 0, "Pending", waiting=refused)
    cluster.add_pod("worker", 1, "Pending", labels={resources.ELASTIC: "true"}, waiting=refused)
    cluster.settle()
    cluster.api.delete(pod)
    assert (cluster.wait(100), cluster.run().status.stuck_since, cluster.state()[0]) == (math.inf, None, "Running")


def test_an_evaluator_that_does_not_end_is_stopped_after_its_grace_and_the_run_succeeds(cluster):
    def counts(**succeeded):
        idle = dict.fromkeys(("active", "failed", "ready", "suspended"), 0)
        roles = [idle | {"name": name, "succeeded": count} for name, count in succeeded.items()]
        cluster.set_status(cluster.list("JobSet")[0], replicatedJobsStatus=roles)
        return cluster.settle()

    cluster.submit(A, evaluatorGrace=60)
    assert counts(chief=0, worker=1) == math.inf
    assert (counts(chief=1), cluster.wait(30), counts(chief=0)) == (60, 30, math.inf)
    assert (counts(chief=1), cluster.wait(59), cluster.state()[0]) == (60, 1, "Running")
    cluster.wait(1)
    assert (cluster.state(), cluster.list("JobSet")) == (("Succeeded", "EvaluatorStopped"), [])


def test_a_failed_driver_takes_its_executors_along_and_one_that_ran_out_of_memory_is_named(cluster):
    cluster.submit(A)
    driver = cluster.add_pod("driver", 0)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": driver["metadata"]["name"], "uid": driver["metadata"]["uid"]}
    for number, state in enumerate((exits(137, 1, "OOMKilled"), {"phase": "Running"}), 1):
        pod = cluster.add_pod("executor", 0, labels={resources.EXECUTOR_ID: str(number)}, **state)
        cluster.api.patch(pod, {"metadata": {"ownerReferences": [owner]}})
    cluster.settle()
    assert (len(cluster.list("Pod")), cluster.run().status.failure) == (3, None)
    status = driver["status"]["containerStatuses"][0] | {"state": {"terminated": exits(1, 2)["terminated"]}}
    cluster.set_status(driver, phase="Failed", containerStatuses=[status])
    cluster.end("Failed")
    failure = cluster.run().status.failure
    assert (failure.task, [pod["status"]["phase"] for pod in cluster.list("Pod")]) == ("driver-0", ["Failed"] * 2)
    assert failure.cause.startswith("exits with code 1, after executor-1 ran out of memory")
    assert (failure.cause.endswith("raise `memoryOverhead`"), "executor-2" in saved(cluster)) == (True, True)


@pytest.fixture
def webhook(cluster):
    class Webhook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(server.answer)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.heard, server.answer = [], 204
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = base64.b64encode(f"http://127.0.0.1:{server.server_port}/s3cret".encode()).decode()
        cluster.put(
            {"kind": "Secret", "metadata": {"name": "mlyard-notify", "namespace": NAMESPACE}, "data": {"url": url}}
        )
        yield server
        server.shutdown()


def test_the_webhook_hears_of_each_failure_once(cluster, webhook):
    cluster.submit(A)
    for retried in (1, 2):
        cluster.end("Failed")
        cluster.ask(retried=retried)
    cluster.end()
    assert [each["id"][-1] for each in webhook.heard] == ["0", "1"]
    assert (webhook.heard[0]["job"], webhook.heard[0]["stack"], webhook.heard[0]["runId"]) == ("job", "local", A)


def test_a_webhook_that_is_down_is_tried_for_six_hours_and_its_url_is_shown_nowhere(cluster, webhook, caplog):
    webhook.answer = 500
    cluster.submit(A)
    cluster.end("Failed")
    cluster.wait(6 * 3600 - 1)
    assert (cluster.run().status.to_notify, cluster.run().status.problem[-8:]) == (True, "HTTP 500")
    assert "s3cret" not in caplog.text + json.dumps([cluster.list("Run"), cluster.link.created])
    assert (cluster.wait(1), cluster.run().status.to_notify, cluster.run().status.problem) == (math.inf, False, None)


def test_a_webhook_that_is_down_holds_back_no_retry(cluster, webhook):
    webhook.answer = 500
    cluster.submit(A)
    cluster.end("Failed")
    webhook.heard.clear()
    cluster.ask(retried=1)
    assert (cluster.starts, len(webhook.heard)) == ([A, A], 1)


ON_A_VOLUME = {
    "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    "containers": [
        {
            "name": "main",
            "image": "python",
            "env": [{"name": "MLYARD_RUN_DIR", "value": "/data/runs/job"}],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
    ],
}
WITH_THE_LAUNCHER = json.loads(json.dumps(ON_A_VOLUME))
WITH_THE_LAUNCHER["containers"][0]["env"].append({"name": resources.OWNER_FILE, "value": "/data/runs/.owners/job"})


def cut_off(cluster, spec, ready="Unknown"):
    """Start a run with one pod, which Kubernetes then evicts from a node that is in this state."""
    cluster.put(objects.node("a", ready=ready))
    cluster.submit(A)
    pod = cluster.add_pod("worker", 0, spec=objects.pod_spec(nodeName="a") | spec)
    cluster.api.patch(pod, {"metadata": {"finalizers": ["batch.kubernetes.io/job-tracking"]}})
    playing.set_conditions(cluster, pod, playing.condition(cluster, "Ready", status="False"))
    cluster.api.delete(pod)
    cluster.settle()
    return lambda: cluster.list("Pod")[0]["status"]["phase"]


@pytest.mark.parametrize(
    ("spec", "ready", "phase"),
    [({}, "Unknown", "Failed"), (WITH_THE_LAUNCHER, "Unknown", "Failed"), ({}, "True", "Running")],
)
def test_an_evicted_pod_is_written_off_once_overdue_on_a_node_that_does_not_answer(cluster, spec, ready, phase):
    phase_now = cut_off(cluster, spec, ready)
    cluster.wait(30)
    assert phase_now() == "Running"
    cluster.wait(10)
    assert (phase_now(), cluster.state()) == (phase, ("Running", "Started"))
    said = [(each["type"], each["status"], each["reason"]) for each in cluster.list("Pod")[0]["status"]["conditions"]]
    assert said[0][0] == "Ready"
    assert said[1:] == ([("DisruptionTarget", "True", "NodeLost")] if phase == "Failed" else [])


def test_a_task_that_would_not_yield_its_folder_gets_no_successor_until_someone_acts(cluster):
    phase_now = cut_off(cluster, ON_A_VOLUME)
    cluster.wait(3600)
    assert (phase_now(), cluster.state()) == ("Running", ("Running", "NodeLost"))
    assert "`kubectl taint node a node.kubernetes.io/out-of-service=" in cluster.run().status.message
    cluster.ask(cancelled=True)
    assert phase_now() == "Failed"
