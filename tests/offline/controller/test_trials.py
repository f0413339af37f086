"""The controller's experiments, from the Submission to the results, the report and `adopt`."""

import contextlib
import csv
import json

import grpc
import pytest

from mlyard.cluster.workloads import results
from mlyard.controller import result_service, runs
from mlyard.kinds.serving_experiment import adoption
from mlyard.repo import Repository
from mlyard.repo.editing import edits
from mlyard.tuning import report, tables
from support.deployed import cluster
from support.fake_api import KilledError
from support.files import app, experiment

NAMESPACE = "mlyard-local"
WEB = app(ports={"http": 8080}, cpu=1, memory="1Gi", env={"MODE": "plain"}, args=["--threads=1"])
PARAMETERS = {"cpu": ["500m", 2], "memory": ["64Mi", "1Gi"], "args.--threads": [2]}


def by_cpu(main):
    limits = main["resources"]["limits"]
    return (
        None
        if limits["memory"] == "64Mi"
        else {"qps": {"500m": 80, "1": 100, "2": 150}[limits["cpu"]], "p99": 9, "errors": 0}
    )


def play(api, measure=by_cpu):
    """Do what JobSet and the kubelet would: each trial's pods end at once, and go with their JobSet."""
    live = {each["metadata"]["name"]: each for each in api.list("JobSet")}
    for pod in [pod for pod in api.list("Pod") if pod["metadata"]["name"] not in live]:
        api.delete(pod)
    for name, job_set in live.items():
        server, client = (each["template"]["spec"]["template"] for each in job_set["spec"]["replicatedJobs"])
        metrics = measure(server["spec"]["containers"][0])
        template, role, phase = (client, "client", "Succeeded") if metrics is not None else (server, "server", "Failed")
        ended = {"exitCode": 0, "message": json.dumps(metrics)}
        if metrics is None:
            ended = {"exitCode": 137, "reason": "OOMKilled", "message": "<loading>"}
        labels = template["metadata"]["labels"] | {"jobset.sigs.k8s.io/replicatedjob-name": role}
        status = {"phase": phase, "containerStatuses": [{"name": "main", "state": {"terminated": ended}}]}
        metadata = {"name": name, "namespace": NAMESPACE, "labels": labels}
        api.create({"kind": "Pod", "metadata": metadata, "spec": template["spec"], "status": status}, exist_ok=True)


def finish(api, repo, measure=by_cpu, writes=None):
    api.log = lambda *_, **__: ["its last line"]
    for _ in range(200):
        api.writes_until_killed = writes
        with contextlib.suppress(KilledError):
            runs.reconcile(api, NAMESPACE, "tune")
        api.writes_until_killed = None
        play(api, measure)
        if api.list("Run") and api.list("Run")[0].get("status", {}).get("logsSaved") and not api.list("JobSet"):
            return results.read(api, repo.resolve(), "tune")
    raise AssertionError("it never ends")


@pytest.fixture
def deploy(repo):
    def make(**fields):
        repo.put(WEB, experiment(**{"parameters": PARAMETERS, "maximize": "qpsPerCost", "confirm": 2} | fields))
        return cluster(repo)

    return make


@pytest.mark.parametrize(("writes", "parallel"), [(None, 1), (1, 1), (2, 3), (3, 2)])
def test_a_controller_killed_after_any_write_loses_and_doubles_no_trial(repo, deploy, writes, parallel):
    api = deploy(parallel=parallel)
    found = finish(api, repo, writes=writes)
    assert [each["purpose"] for each in found["trials"]] == ["baseline", *["search"] * 4, "confirm", "confirm"]
    assert len([name for kind, name in api.created if kind == "JobSet"]) == 7
    assert found["winner"] == {
        "parameters": {"cpu": "500m", "memory": "1Gi", "args.--threads": "2"},
        "value": pytest.approx(80 / (0.02 + 0.005)),
        "measurements": 2,
    }
    failed = [each for each in found["trials"] if each["state"] == "Failed"]
    assert [("out of memory" in each["notes"][0], each["output"]) for each in failed] == [(True, "<loading>")] * 2


def test_the_verdict_compares_with_the_baseline_or_says_why_it_cannot(repo, deploy):
    assert "+44% on the baseline's 2222" in tables.verdict(finish(deploy(), repo))
    assert "The baseline failed or missed" not in tables.verdict(finish(deploy(baseline=False), repo))
    assert "The baseline failed or missed" in tables.verdict(finish(deploy(constraints={"qps": ">= 120"}), repo))


def test_a_lucky_first_measurement_does_not_win(repo, deploy):
    luck = [{"qps": 999, "p99": 9, "errors": 0}]

    def measure(main):
        is_second_try = main["resources"]["limits"] == {"cpu": "2", "memory": "1Gi"}
        return by_cpu(main) if not is_second_try else luck[0] if len(api.list("Trial")) < 6 else luck[0] | {"p99": 9000}

    api = deploy()
    assert finish(api, repo, measure)["winner"]["parameters"]["cpu"] == "500m"


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (None, "every trial failed, the first with server: out of memory"),
        ({}, "no result: it reported no qpsPerCost"),
        ({"qps": -1}, "no result: it reported qps -1"),
        ({"qps": 5, "p99": 2000, "errors": 0}, "no trial met the constraints"),
    ],
)
def test_with_no_good_trial_the_experiment_fails_and_a_retry_starts_it_afresh(repo, deploy, metrics, message):
    api = deploy()
    found = finish(api, repo, lambda _: metrics)
    assert (found["state"], found["winner"], message in found["message"]) == ("Failed", None, True)
    api.patch(api.list("Run")[0], {"spec": {"retried": 1}})
    for _ in range(3):
        runs.reconcile(api, NAMESPACE, "tune")
    assert finish(api, repo)["state"] == "Succeeded"


def test_removing_an_experiment_frees_its_trial_and_keeps_its_results(repo, deploy):
    api = deploy()
    for _ in range(8):
        runs.reconcile(api, NAMESPACE, "tune")
        play(api)
    api.delete(api.list("Submission")[0])
    for _ in range(6):
        runs.reconcile(api, NAMESPACE, "tune")
        play(api)
    found = results.read(api, repo.resolve(), "tune")
    assert (api.list("JobSet"), api.list("Submission"), found["state"]) == ([], [], "Superseded")
    assert found["trials"][0]["metrics"]["qps"] == 100


def test_morphlings_clients_can_report_only_for_a_running_trial(deploy):
    api = deploy()
    for _ in range(4):
        runs.reconcile(api, NAMESPACE, "tune")
    name = api.list("Trial")[0]["metadata"]["name"]

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    request = field(1, NAMESPACE.encode()) + field(2, name.encode()) + field(4, field(1, b"qps") + field(2, b"12.5"))
    server, port = result_service.serve(api, "127.0.0.1:0")
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            save = channel.unary_unary("/api.storage.DB/SaveResult")
            save(request + field(6, b"{}"), timeout=30)
            assert api.list("Trial")[0]["status"]["reported"] == {"qps": "12.5"}
            api.patch(api.list("Trial")[0], {"status": {"phase": "Succeeded"}})
            with pytest.raises(grpc.RpcError, match="no such trial is running"):
                save(request, timeout=30)
    finally:
        server.stop(0)


def test_users_text_stays_text_in_the_report_and_in_csv(repo, deploy):
    found = finish(deploy(parameters=PARAMETERS | {"env.MODE": ["=<script>"]}), repo)
    page = report.page(found)
    assert (page.count("<svg"), "<script" in page, "<loading>" in page, "http" in page) == (3, False, False, False)
    assert {row["env.MODE"] for row in csv.DictReader(tables.as_csv(found).splitlines())} == {"plain", "'=<script>"}


def test_adopt_writes_where_it_takes_effect_and_says_what_it_could_not(repo, deploy):
    load = {"http": {"body": "$(BATCH)"}}
    found = finish(deploy(parameters=PARAMETERS | {"load.batch": [8]}, load=load), repo)
    repo.set_stack(overrides={"web": {"services": {"server": {"cpu": 3}}}})
    repository, run_id = Repository(repo.root), repo.resolve().specs["tune"].run_id
    said = list(
        adoption.adopt((draft := edits.Draft(repository)).set_field, repository.resolve("local"), found, override=False)
    )
    assert {path.name for path in draft.write()} == {"Pulumi.local.yaml", "app.yaml"}
    assert ("has changed since" in said[0], said[1].startswith("not written: load.batch=8")) == (True, True)
    specs = repo.resolve().specs
    service = specs["web"].spec.services["server"]
    assert (service.cpu, service.args, specs["tune"].run_id) == ("500m", ("--threads=2",), run_id)
