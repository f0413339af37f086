"""The controller's experiments, from the Submission to the results, the report and `adopt`."""

import contextlib
import csv
import json

import grpc
import pytest

from mlyard import render
from mlyard.api import resources
from mlyard.api.experiments import Trial
from mlyard.cluster.workloads import results
from mlyard.controller import result_service
from mlyard.kinds.serving_experiment import adoption
from mlyard.repo import Repository
from mlyard.repo.editing import edits
from mlyard.tuning import report, tables
from support import playing
from support.controlled import KilledError
from support.files import app, experiment, pool
from support.objects import NAMESPACE

WEB = app(ports={"http": 8080}, cpu=1, memory="1Gi", env={"MODE": "plain"}, args=["--threads=1"])
PARAMETERS = {"cpu": ["500m", 2], "memory": ["64Mi", "1Gi"], "args.--threads": [2]}


def by_cpu(main):
    limits = main["resources"]["limits"]
    return (
        None
        if limits["memory"] == "64Mi"
        else {"qps": {"500m": 80, "1": 100, "2": 150}[limits["cpu"]], "p99": 9, "errors": 0}
    )


def template_of(job_set, role):
    [found] = [each for each in job_set["spec"]["replicatedJobs"] if each["name"] == role]
    return found["template"]["spec"]["template"]


def add_pod(cluster, role, phase="Running", job_set=None, node=None, **state):
    """Do what JobSet and the kubelet would."""
    job_set = job_set or cluster.list("JobSet")[0]
    template, own = template_of(job_set, role), job_set["metadata"]
    owner = {"apiVersion": resources.JOBSET_API_VERSION, "kind": "JobSet", "name": own["name"], "uid": own["uid"]}
    labels = template["metadata"]["labels"] | {resources.TASK_ROLE: role}
    metadata = {"name": f"{own['name']}-{role}", "namespace": NAMESPACE, "labels": labels, "ownerReferences": [owner]}
    main = {"name": "main", "image": "web", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    spec = template["spec"] | ({"nodeName": node} if node else {})
    return cluster.put(
        {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": phase, "containerStatuses": [main]}}
    )


def play(cluster, measure=by_cpu):
    """End the pods of each trial that has none yet."""
    have_pods = {pod["metadata"]["labels"][resources.TRIAL] for pod in cluster.list("Pod")}
    for job_set in cluster.list("JobSet"):
        if job_set["metadata"]["name"] in have_pods or resources.is_leaving(job_set):
            continue
        if (metrics := measure(template_of(job_set, "server")["spec"]["containers"][0])) is None:
            add_pod(
                cluster,
                "server",
                "Failed",
                job_set,
                terminated={"exitCode": 137, "reason": "OOMKilled", "message": "<loading>"},
            )
        else:
            add_pod(cluster, "client", "Succeeded", job_set, terminated={"exitCode": 0, "message": json.dumps(metrics)})


def finish(cluster, repo, measure=by_cpu, writes=None):
    for _ in range(400):
        cluster.link.writes_until_killed = writes
        with contextlib.suppress(KilledError):
            cluster.settle()
            if cluster.run("tune").status.has_ended:
                return results.read(cluster.api, repo.resolve(), "tune")
        play(cluster, measure)
    raise AssertionError("it never ends")


def trial(cluster, number=1):
    return next(each for each in Trial.parse_all(cluster.list("Trial")) if each.spec.number == number)


def variables(job_set, role):
    return {each["name"]: each.get("value", "") for each in template_of(job_set, role)["spec"]["containers"][0]["env"]}


@pytest.fixture
def deploy(repo, cluster):
    def make(web=WEB, settle=True, **fields):
        repo.put(web, experiment(**{"parameters": PARAMETERS, "maximize": "qpsPerCost", "confirm": 2} | fields))
        cluster.put(*(obj for obj in render.objects(repo.resolve()) if obj["kind"] == "Submission"))
        if settle:
            cluster.settle()
        return cluster

    return make


@pytest.mark.parametrize(("writes", "parallel"), [(None, 1), (2, 3), (5, 2)])
def test_a_controller_killed_after_any_write_loses_and_doubles_no_trial(repo, deploy, writes, parallel):
    cluster = deploy(parallel=parallel, settle=False)
    found = finish(cluster, repo, writes=writes)
    assert [each["purpose"] for each in found["trials"]] == ["baseline", *["search"] * 4, *["confirm"] * 7]
    assert (len(cluster.starts), [each["round"] for each in found["trials"][5:]]) == (12, [1, 1, 1, 2, 2, 3, 3])
    assert (found["verdict"], found["gain"], *found["interval"]) == ("better", *[pytest.approx(0.44)] * 3)
    assert found["winner"] == {
        "parameters": {"cpu": "500m", "memory": "1Gi", "args.--threads": "2"},
        "value": pytest.approx(80 / (0.02 + 0.005)),
        "measurements": 3,
    }
    failed = [each for each in found["trials"] if each["state"] == "Failed"]
    assert [("out of memory" in each["notes"][0], each["output"]) for each in failed] == [(True, "<loading>")] * 2


@pytest.mark.long
def test_a_lucky_first_measurement_does_not_win(repo, deploy):
    luck = [{"qps": 999, "p99": 9, "errors": 0}]

    def measure(main):
        is_second_try = main["resources"]["limits"] == {"cpu": "2", "memory": "1Gi"}
        return (
            by_cpu(main)
            if not is_second_try
            else luck[0]
            if len(cluster.list("Trial")) < 6
            else luck[0] | {"p99": 9000}
        )

    cluster = deploy()
    assert finish(cluster, repo, measure)["winner"]["parameters"]["cpu"] == "500m"


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        (None, "every trial failed, the first with server: out of memory"),
        ({}, "no result: it reported no qpsPerCost"),
        ({"qps": -1}, "no result: it reported qps -1"),
        ({"qps": 5, "p99": 2000, "errors": 0}, "no trial met the constraints"),
    ],
)
@pytest.mark.long
def test_with_no_good_trial_the_experiment_fails_and_a_retry_starts_it_afresh(repo, deploy, metrics, message):
    cluster = deploy()
    found = finish(cluster, repo, lambda _: metrics)
    assert (found["state"], found["winner"], message in found["message"]) == ("Failed", None, True)
    cluster.ask("tune", retried=1)
    assert finish(cluster, repo)["state"] == "Succeeded"


def test_a_bad_image_ends_the_experiment_after_one_trial(deploy):
    cluster = deploy()
    add_pod(cluster, "server", "Pending", waiting={"reason": "ErrImagePull", "message": "not found"})
    assert (cluster.settle(), cluster.wait(19)) == (20, 1)
    cluster.wait(1)
    assert (len(cluster.starts), cluster.state("tune")[0]) == (1, "Failed")
    assert cluster.run("tune").status.message.startswith("every trial failed, the first with server: bad image")


@pytest.mark.long
def test_deleting_an_earlier_trial_does_not_wedge_its_experiment(repo, deploy):
    cluster = deploy()
    for _ in range(3):
        play(cluster)
        cluster.settle()
    cluster.api.delete(trial(cluster, 2).reference())
    found = finish(cluster, repo)
    assert (found["state"], [each["number"] for each in found["trials"]]) == ("Succeeded", [1, *range(3, 14)])


@pytest.mark.long
def test_removing_an_experiment_frees_its_trial_and_keeps_its_results_and_a_revert_resumes_it(repo, deploy):
    cluster = deploy()
    play(cluster)
    cluster.settle()
    cluster.drop("Submission")
    cluster.settle()
    found = results.read(cluster.api, repo.resolve(), "tune")
    assert (cluster.list("JobSet"), cluster.list("Submission"), found["state"]) == ([], [], "Superseded")
    assert (found["trials"][0]["metrics"]["qps"], trial(cluster, 2).status.reason) == (100, "Paused")
    assert cluster.list("Experiment")[0]["status"]["trials"] == 1
    assert (finish(deploy(), repo)["state"], len(cluster.starts)) == ("Succeeded", 13)


def test_an_experiment_has_a_deadline_like_any_run(deploy):
    cluster = deploy(deadline="1m")
    cluster.wait(60)
    assert (cluster.state("tune"), cluster.list("JobSet")) == (("Failed", "DeadlineExceeded"), [])


def test_a_trials_pods_get_its_parameters_and_the_client_waits_for_the_server(deploy):
    chosen = {"cpu": [2], "env.MODE": ["$fast"], "args.--threads": [4], "load.batch": [8]}
    cluster = deploy(parameters=chosen, baseline=False, load={"http": {"body": "$(BATCH)"}})
    [job_set], name = cluster.list("JobSet"), trial(cluster).name
    server = template_of(job_set, "server")["spec"]["containers"][0]
    assert (server["args"], variables(job_set, "server")["MODE"]) == (["--threads=4"], "$$fast")
    assert [each["cpu"] for each in server["resources"].values()] == ["2", "2"]
    address = f"{name}-server-0-0.{name}:8080"
    assert variables(job_set, "client").items() >= {
        ("MLYARD_SERVER", address), ("ServiceName", address), ("MLYARD_BATCH", "8"), ("MODE", "$$fast"),
        ("Namespace", NAMESPACE), ("DBNamespace", "mlyard-system"), ("DBPort", "6799"), ("RequestTemplate", ""),
    }  # fmt: skip
    spec = job_set["spec"]
    assert (spec["successPolicy"]["targetReplicatedJobs"], spec["failurePolicy"]["maxRestarts"]) == (["client"], 0)
    assert spec["network"] == {"enableDNSHostnames": True, "publishNotReadyAddresses": True}
    assert [each.get("dependsOn") for each in spec["replicatedJobs"]] == [None, [{"name": "server", "status": "Ready"}]]
    jobs = [each["template"]["spec"] for each in spec["replicatedJobs"]]
    assert [(each["completions"], each["parallelism"], each["backoffLimit"]) for each in jobs] == [(1, 1, 0)] * 2


@pytest.mark.parametrize(
    ("pods", "seconds", "message", "output"),
    [
        ({}, 60, "time-out: the server is not ready after 60 s", ""),
        ({"server": "Running"}, 60, "time-out: the server is not ready", "server"),
        ({"server": "Running", "client": "Running"}, 60, "time-out: the client is not done", "client"),
        ({"server": "Succeeded", "client": "Failed"}, 0, "server: exits with code 0", "server"),
        ({"server": "Running", "client": "Failed"}, 0, "client: failed", ""),
        ({"server": "Pending"}, 45, "server: no node fits", ""),
    ],
)
def test_a_trial_that_goes_wrong_fails_in_time_with_the_last_lines(deploy, pods, seconds, message, output):
    cluster = deploy(trialTimeout="1m")
    for role, phase in pods.items():
        pod = add_pod(cluster, role, phase)
        if phase == "Pending":
            playing.set_conditions(cluster, pod, playing.condition(cluster, "PodScheduled", "Unschedulable", "False"))
    if seconds:
        assert (cluster.settle(), cluster.wait(seconds - 1), trial(cluster).phase) == (seconds, 1, "Running")
    cluster.wait(1)
    status = trial(cluster).status
    assert (status.phase, status.message[: len(message)], status.output.rpartition("-")[2]) == (
        "Failed",
        message,
        output,
    )
    assert (status.ended_at, len(cluster.starts)) == (cluster.now, 2)


def test_a_trial_whose_pods_were_deleted_or_that_kubernetes_refuses_fails(deploy):
    cluster = deploy()
    cluster.refuse(
        lambda method, kind, obj: (method, kind) == ("create", "JobSet") and obj["metadata"]["name"][-1] == "2", 422
    )
    cluster.end("Failed")
    assert [trial(cluster, n).status.message for n in (1, 2)] == [
        "no result: its pods were deleted",
        "Kubernetes refuses it: no",
    ]
    assert trial(cluster, 3).phase == "Running"


@pytest.mark.parametrize(
    ("node", "notes"), [("a", ("shared its node with another trial or a client", "hot")), ("b", ("hot",))]
)
def test_a_result_comes_with_its_notes_its_cost_and_the_constraints_that_it_misses(deploy, node, notes):
    cluster = deploy()
    add_pod(cluster, "server", node="a")
    client = add_pod(cluster, "client", node=node)
    cluster.settle()
    message = json.dumps({"qps": 9, "p99": 5000, "errors": 0, "notes": ["hot"]})
    ended = client["status"]["containerStatuses"][0] | {"state": {"terminated": {"exitCode": 0, "message": message}}}
    cluster.set_status(client, phase="Succeeded", containerStatuses=[ended])
    cluster.settle()
    status = trial(cluster).status
    assert (status.notes, status.message, status.value) == (notes, "misses the constraint on p99", "200")
    assert status.metrics == pytest.approx({"qps": 9, "p99": 5000, "errors": 0, "cost": 0.045, "qpsPerCost": 200})


def test_trials_with_gpus_queue_keep_apart_and_are_measured_afresh_after_preemption(repo, cluster, deploy):
    cluster.add_pool(2)
    cluster.players = [playing.garbage_collector]
    repo.put(pool(per_node=2, nodes={"names": ["a", "b"]}))
    deploy(app(ports={"http": 80}, gpus=1), parameters={"cpu": [100]}, parallel=2)
    assert (trial(cluster).status.reason, cluster.starts) == ("Queued", [])
    cluster.players.append(playing.kueue)
    cluster.settle()
    plans = [json.loads(each["metadata"]["annotations"][resources.GANG]) for each in cluster.list("JobSet")]
    assert [plan[0]["nodes"] for plan in plans] == [{"a": 1}, {"b": 1}]
    add_pod(cluster, "server", node="a")
    cluster.set_status(trial(cluster).reference(), reported={"qps": "1"})
    cluster.settle()
    first, second = cluster.list("Workload")
    assert [bool(resources.condition(each, "PodsReady")) for each in (first, second)] == [True, False]
    playing.set_conditions(cluster, first, playing.condition(cluster, "Evicted", "Preempted"))
    cluster.settle()
    assert (len(cluster.starts), trial(cluster).phase, trial(cluster).status.reported) == (3, "Running", None)
    cluster.ask("tune", cancelled=True)
    assert cluster.list("Workload") == []


def test_only_a_running_trials_own_client_can_report_its_result(deploy):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def report_as(name):
        request = (
            field(1, NAMESPACE.encode()) + field(2, name.encode()) + field(4, field(1, b"qps") + field(2, b"12.5"))
        )
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            channel.unary_unary("/api.storage.DB/SaveResult")(request + field(6, b"{}"), timeout=30)

    cluster = deploy()
    client, told = add_pod(cluster, "client"), variables(cluster.list("JobSet")[0], "client")["TrialName"]
    server, port = result_service.serve(cluster.link, "127.0.0.1:0")
    try:
        for guess in (trial(cluster).name, f"{told}0", "a,b=c"):
            with pytest.raises(grpc.RpcError, match="no such trial is running"):
                report_as(guess)
        report_as(told)
        ended = client["status"]["containerStatuses"][0] | {"state": {"terminated": {"exitCode": 0}}}
        cluster.set_status(client, phase="Succeeded", containerStatuses=[ended])
        cluster.players = []
        cluster.settle()
        assert trial(cluster).status.metrics["qps"] == 12.5
        with pytest.raises(grpc.RpcError, match="no such trial is running"):
            report_as(told)
    finally:
        server.stop(0)


@pytest.mark.long
def test_users_text_stays_text_in_the_report_and_in_csv(repo, deploy):
    found = finish(deploy(parameters=PARAMETERS | {"env.MODE": ["=<script>"]}), repo)
    page = report.page(found)
    assert (page.count("<svg"), "<script" in page, "<loading>" in page, "http" in page) == (4, False, False, False)
    assert {row["env.MODE"] for row in csv.DictReader(tables.as_csv(found).splitlines())} == {"plain", "'=<script>"}


@pytest.mark.long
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


def test_an_evicted_trial_restarts_without_failing_and_keeps_its_servers_own_variables(deploy):
    web = app(ports={"http": 8080}, cpu=1, env={"MODE": "plain", "KEPT": "1"}, args=["--threads=1"])
    cluster = deploy(web, parameters={"env.MODE": ["fast"], "args.--threads": ["$2"]}, baseline=False)
    [job_set] = cluster.list("JobSet")
    evicted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    again = {
        "name": "evicted",
        "action": "RestartJobSetAndIgnoreMaxRestarts",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    policies = [each["template"]["spec"]["podFailurePolicy"] for each in job_set["spec"]["replicatedJobs"]]
    assert policies == [{"rules": [evicted]}] * 2
    assert job_set["spec"]["failurePolicy"] == {
        "maxRestarts": 0,
        "restartStrategy": "BlockingRecreate",
        "rules": [again],
    }
    assert job_set["spec"]["successPolicy"]["operator"] == "All"
    assert variables(job_set, "server").items() >= {("MODE", "fast"), ("KEPT", "1")}
    assert template_of(job_set, "server")["spec"]["containers"][0]["args"] == ["--threads=$$2"]
    assert variables(job_set, "client").items() >= {
        ("MLYARD_BATCH", "1"),
        ("MLYARD_RESULT_FILE", "/dev/termination-log"),
    }
    server = add_pod(cluster, "server", "Failed", terminated={"exitCode": 137})
    playing.set_conditions(cluster, server, playing.condition(cluster, "DisruptionTarget"))
    cluster.settle()
    assert (trial(cluster).phase, trial(cluster).status.stuck_since) == ("Running", None)


def test_the_search_keeps_to_its_budget_and_is_over_before_the_best_are_confirmed(repo, deploy):
    cluster = deploy(parameters={"env.MODE": list("abcdefgh")}, trials=3, parallel=2, confirm=1, maximize="qps")
    seen = []

    def measure(main):
        seen.append(
            sorted(each.spec.purpose for each in Trial.parse_all(cluster.list("Trial")) if not each.status.has_ended)
        )
        return {"qps": 0.5, "p99": 9, "errors": 0}

    found = finish(cluster, repo, measure)
    assert [each["purpose"] for each in found["trials"]] == ["baseline", "search", "search", *["confirm"] * 6]
    assert ({*(kind for each in seen if "confirm" in each for kind in each)}, found["winner"]["value"]) == (
        {"confirm"},
        0.5,
    )


def test_no_confirmation_starts_while_a_search_trial_is_going(deploy):
    cluster = deploy(parameters={"env.MODE": ["a"]}, parallel=2)
    add_pod(cluster, "client", "Succeeded", terminated={"exitCode": 0, "message": '{"qps": 1, "p99": 9, "errors": 0}'})
    cluster.settle()
    assert [each["spec"]["purpose"] for each in cluster.list("Trial")] == ["baseline", "search"]


def test_an_experiment_that_was_under_way_at_an_upgrade_goes_on_with_its_own_plan(repo, cluster, deploy):
    deploy(settle=False)
    [submission] = cluster.list("Submission")
    cluster.api.patch(submission, {"spec": {"experiment": {"rounds": None}}})
    for _ in range(3):
        cluster.settle()
        play(cluster)
    deploy()
    found = finish(cluster, repo)
    assert [each["purpose"] for each in found["trials"]] == ["baseline", *["search"] * 4, "confirm", "confirm"]
    assert (len(cluster.starts), found["winner"]["measurements"], found["mostTrials"]) == (7, 2, 16)
    assert (found["verdict"], found["interval"]) == ("undecided", None)


@pytest.mark.long
def test_the_clients_of_a_round_share_a_seed(repo, deploy):
    finish(cluster := deploy(parameters={"cpu": [2]}), repo)
    made = [each for each in cluster.link.created if each["kind"] == "JobSet"]
    assert [variables(each, "client")["MLYARD_SEED"] for each in made] == list("00112233")


def test_a_language_model_is_tuned_for_its_tokens_for_their_cost_under_a_limit_on_the_first(repo, deploy):
    def measure(main):
        tokens, ttft = {"250m": (60, 900), "500m": (80, 400), "1": (100, 200)}[main["resources"]["limits"]["cpu"]]
        return {"qps": tokens / 16, "tokensPerSecond": tokens, "ttftP99": ttft, "errors": 0}

    fields = {"maximize": "tokensPerCost", "constraints": {"ttftP99": "500ms"}, "parameters": {"cpu": ["250m", "500m"]}}
    found = finish(deploy(load={"llm": {"promptTokens": 32, "outputTokens": 16}}, **fields), repo, measure)
    assert (found["verdict"], found["winner"]["parameters"]) == ("better", {"cpu": "500m"})
    assert found["winner"]["value"] == pytest.approx(80 / 0.025)


def test_a_trial_with_a_gpu_is_of_its_pool_and_its_gpu_is_part_of_its_cost(repo, cluster, deploy):
    cluster.add_pool(2)
    cluster.players.remove(playing.job_sets)
    repo.put(pool(per_node=2, nodes={"names": ["a", "b"]}))
    deploy(app(ports={"http": 80}, gpus=1, cpu=1), parameters={"cpu": [2]})
    assert cluster.list("JobSet")[0]["metadata"]["labels"][resources.POOL] == "t4"
    play(cluster, lambda _: {"qps": 1})
    cluster.settle()
    assert trial(cluster).status.metrics["cost"] == pytest.approx(1.04)


def test_a_stale_read_starts_no_trial_again(deploy):
    cluster = deploy(settle=False)
    cluster.refuse(lambda method, kind, _: (method, kind) == ("create", "JobSet"))
    cluster.settle()
    cluster.stale = {"Trial"}
    cluster.set_status(trial(cluster).reference(), phase="Failed")
    cluster.mend()
    assert trial(cluster).name not in [
        each["metadata"]["name"] for each in cluster.link.created if each["kind"] == "JobSet"
    ]


@pytest.mark.long
def test_an_experiment_learns_from_those_that_it_names(repo, deploy):
    def measure(main):
        threads = int(main["args"][0].rpartition("=")[2])
        return {"qps": 1000 - 10 * (threads - 7) ** 2, "p99": 9, "errors": 0}

    fields = {"parameters": {"args.--threads": list(range(1, 13))}, "maximize": "qps", "baseline": False, "confirm": 0}
    cluster = deploy(algorithm="grid", **fields)
    finish(cluster, repo, measure)
    found = finish(deploy(learnFrom=["tune"], trials=1, **fields), repo, measure)
    assert found["winner"]["parameters"] == {"args.--threads": "7"}
