"""A run's arguments, folder and metrics, from the rendered Submission to what people read."""

import base64
import json

import pytest

from mlyard import render
from mlyard.cli import output
from mlyard.cluster.files import locations
from mlyard.cluster.workloads import pods, runs, status
from mlyard.controller.decisions import results
from mlyard.errors import MlyardError
from support import objects
from support.dashboard import fetched
from support.files import document, job, spark_job, volume
from support.objects import NAMESPACE, A

GIVEN = {"name": "MLYARD_RESULT_FILE", "value": "/dev/termination-log"}


@pytest.fixture
def going(cluster):
    cluster.submit(A)
    return cluster


def exits(cluster, role, index, message, code=0, log="", attempt=0, reason=None, env=(GIVEN,), **spec):
    """End a task as the kubelet would."""
    ended = {"exitCode": code, "reason": reason or ("Error" if code else "Completed"), "message": message}
    pod = objects.pod_spec(**spec)
    pod["containers"][0]["env"] = list(env)
    labels = {"jobset.sigs.k8s.io/restart-attempt": str(attempt)}
    pod = cluster.add_pod(role, index, "Failed" if code else "Succeeded", labels=labels, spec=pod, terminated=ended)
    cluster.link.logs[pod["metadata"]["name"]] = log
    return pod


def past(cluster):
    cluster.settle()
    return runs.history([cluster.run()])[0]


@pytest.mark.parametrize(
    ("text", "metrics", "problem"),
    [
        ('\ufeff{"b": 1, "a": -2.5e-3}\n', {"b": 1, "a": -0.0025}, ""),
        ('{"ok": 1, "a": NaN, "b": -Infinity, "c": 1e999}', {"ok": 1}, 'left out "a", "b", "c"'),
        ('{"a": true, "b": "1", "c": [1], "d": {}, "e": null, "f": ""}', {}, '"e" and 1 more'),
        ('{"\\ud800": 1, "\\u001b": 2, "": 3}', {}, r'left out "\ud800", "\u001b", ""'),
        (json.dumps({"big": 10**30 + 1, "vast": 10**400}), {"big": 1e30}, 'left out "vast"'),
        ("0.98", {}, "`0.98` is not a JSON object"),
        ('{"a": 1}{"a": 2}', {}, "write one JSON object"),
        ("[" * 4000, {}, "it is not a JSON object"),
        (json.dumps({f"m{n}": n for n in range(999)})[-4096:], {}, "over 4096 bytes"),
    ],
    ids=["BOM", "not finite", "no numbers", "odd names", "large", "no object", "two objects", "deep", "cut off"],
)
def test_only_finite_numbers_become_metrics_and_the_rest_is_named(text, metrics, problem):
    result = results.parse(text, 4096)
    assert list(result.metrics.items()) == list(metrics.items())
    assert list(map(type, result.metrics.values())) == list(map(type, metrics.values()))
    assert problem in result.problem
    assert bool(problem) == bool(result.problem)


def test_the_chief_wins_over_workers_even_once_its_pod_has_gone(going):
    exits(going, "evaluator", 0, '{"by": 4}')
    assert past(going).metrics == {"by": 4}
    exits(going, "worker", 10, '{"by": 3, "more": 1}')
    exits(going, "worker", 2, '{"by": 2}')
    exits(going, "worker", 0, "")
    assert past(going).metrics == {"by": 2}
    chief = exits(going, "chief", 0, '{"by": 1}')
    assert past(going).metrics == {"by": 1}
    going.api.delete(chief)
    assert past(going).metrics == {"by": 1}


def test_an_instance_that_ends_an_app_and_then_the_newest_pod_of_a_task_comes_first(going):
    exits(going, "aside", 0, '{"by": 3}', restartPolicy="OnFailure")
    exits(going, "main", 0, '{"by": 2}')
    assert past(going).metrics == {"by": 2}
    going.wait(1)
    exits(going, "main", 0, '{"by": 1}')
    assert past(going).metrics == {"by": 1}


def test_metrics_are_stored_no_later_than_the_end_is(going):
    seen = []
    going.link.before = lambda *_: seen.append((going.run().phase, bool(going.run().status.result)))
    exits(going, "worker", 0, '{"a": 1}')
    going.end()
    assert (("Succeeded", True) in seen, ("Succeeded", False) in seen) == (True, False)


def test_a_result_is_of_the_last_attempt_and_is_final_once_the_run_has_ended(going):
    last = exits(going, "worker", 1, '{"last": 1}', attempt=1)
    going.settle()
    exits(going, "chief", 0, '{"first": 1}')
    going.api.delete(last)
    going.end()
    exits(going, "chief", 0, '{"late": 1}', attempt=2)
    assert past(going).metrics == {"last": 1}


def test_a_folder_on_a_host_path_records_its_node(cluster):
    pod = objects.pod_spec(volumes=[{"name": "data", "hostPath": {"path": "/srv"}}])
    pod["containers"][0] |= {
        "env": [{"name": "MLYARD_RUN_DIR", "value": "/d/a"}],
        "volumeMounts": [{"name": "data", "mountPath": "/d"}],
    }
    cluster.submit(A, roles={"chief": (1, pod)})
    for node in ("first", "second"):
        cluster.add_pod("chief", 0, spec=objects.pod_spec(nodeName=node))
        cluster.wait(1)
    assert cluster.run().status.folder["node"] == "first"


def test_a_restart_replaces_the_result_and_a_retry_forgets_it(going):
    exits(going, "chief", 0, '{"a": 1}', code=1)
    assert past(going).metrics == {"a": 1}
    going.drop("Pod")
    exits(going, "worker", 1, '{"b": 2}', code=1, attempt=1)
    going.end("Failed")
    assert past(going).metrics == {"b": 2}
    going.drop("Pod")
    going.ask(retried=1)
    assert past(going).metrics == {}


LONG_LOG = "".join(f"line {number} of a long log, with some ✓\n" for number in range(200))
CUT_LOG = LONG_LOG.encode()[-2048:].decode(errors="replace")


@pytest.mark.parametrize(
    ("task", "metrics", "is_junk", "shown"),
    [
        ({"message": '{"a": 1}', "log": "boom\n"}, {"a": 1}, False, "boom"),
        ({"message": '{"a": 1}', "log": 'boom\n{"a": 1}\n'}, {"a": 1}, False, 'boom\n{"a": 1}'),
        ({"message": '{"a": 1}\n', "log": '{"a": 1}\n'}, {}, False, '{"a": 1}\n'),
        ({"message": CUT_LOG, "log": LONG_LOG}, {}, False, CUT_LOG),
        ({"message": "boom", "log": "boom\nand more\n"}, {}, True, "boom\nand more"),
        ({"message": '{"a": 1}', "log": None}, {"a": 1}, False, ""),
        ({"message": "boom", "log": None}, {}, False, "boom"),
        ({"message": "no such program", "reason": "StartError"}, {}, False, "no such program"),
        ({"message": '{"a": 1}', "log": "boom\n", "env": ()}, {}, False, '{"a": 1}'),
    ],
    ids=["wrote", "wrote and printed", "printed", "long log", "junk", "log gone", "both gone", "never ran", "0.1.0"],
)
def test_a_failed_tasks_result_and_last_lines_are_never_taken_for_each_other(going, task, metrics, is_junk, shown):
    exits(going, "worker", 0, code=1, **task)
    going.end("Failed")
    run = past(going)
    assert (run.metrics, bool(run.result_problem)) == (metrics, is_junk)
    assert going.run().status.failure.output == shown


def test_a_live_pods_trouble_does_not_show_its_result(going):
    name = exits(going, "evaluator", 0, '{"a": 1}', code=1)["metadata"]["name"]
    assert str(pods.trouble(going.api.get("Pod", name, NAMESPACE))) == "exits with code 1"


def deploy(repo, cluster, *specs):
    """Apply the specs, and let the controller start the run of `train`."""
    repo.put(volume(), *specs)
    stack = repo.resolve()
    cluster.put(objects.node("plain"))
    for obj in render.objects(stack):
        if obj["kind"] == "Submission":
            cluster.put(obj)
        elif obj["kind"] in ("PersistentVolumeClaim", "ConfigMap"):
            bound = {"status": {"phase": "Bound"}} if obj["kind"] != "ConfigMap" else {}
            cluster.api.create(obj | bound, exist_ok=True)
    cluster.settle()
    return stack


ENDING_APP = document("App", "train", endsWith="main", services={"main": {"image": "a", "args": ["--x", "$1"]}})


@pytest.mark.parametrize(
    ("spec", "has_folder"),
    [
        (job(kind="Job", args=["--x", "$1"]), False),
        (job(chief={"args": ["--x", "$1"]}, volumes={"/data": "data"}), True),
        (spark_job(args=["--x", "$1"]), True),
        (ENDING_APP, False),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else "",
)
def test_every_kind_of_run_is_given_a_result_file_and_records_its_arguments_and_folder(repo, cluster, spec, has_folder):
    stack, api = deploy(repo, cluster, spec), cluster.api
    [row] = status.rows(api, stack, ["train"])
    assert row.arguments == ("--x", "$1")
    assert row.folder == (f"/data/runs/train/{row.run_id}" if has_folder else None)
    for role in api.list("Submission")[0]["spec"]["template"]["replicatedJobs"]:
        assert pods.has_result_file(role["template"]["spec"]["template"])


def test_an_earlier_runs_folder_is_found_after_the_job_has_moved_to_another_volume(repo, cluster):
    api, nfs = cluster.api, {"server": "files.example.com", "path": "/a:/b"}
    first = deploy(repo, cluster, job(volumes={"/d": {"volume": "data", "subPath": "team"}})).specs["train"].run_id
    stack = deploy(repo, cluster, volume("far", size=None, nfs=nfs), job(volumes={"/d": "far"}))
    old, new = (locations.to_read(api, stack, "train", run_id) for run_id in (first, None))
    assert (old.source, old.inside) == ({"persistentVolumeClaim": {"claimName": "data"}}, f"team/runs/train/{first}")
    assert (new.source, new.inside) == ({"nfs": nfs}, f"runs/train/{stack.specs['train'].run_id}")
    with pytest.raises(MlyardError, match="only a volume can be copied to"):
        locations.to_write(api, stack, "train")
    with pytest.raises(MlyardError, match="did you mean 'train'"):
        locations.to_read(api, stack, "trian", None)


def test_runs_are_shown_side_by_side_with_users_text_as_text_and_no_secret(repo, cluster, capsys):
    api = cluster.api
    repo.set_stack(secrets={"key": {"existing": "key"}})
    for rate, metrics in (("0.1", {"[b]<i>": 0.123456789}), ("<b>", {"steps": 12345678})):
        stack = deploy(repo, cluster, job(args=[rate, "$(KEY)", "hunter22"], env={"KEY": {"secret": "key"}}))
        listed = [{"name": name, "value": value} for name, value in metrics.items()]
        result = {"task": "worker-0", "attempt": 0, "metrics": listed, "problem": "<u>hunter22\x1b"}
        cluster.set_status(cluster.run("train").reference(), result=result)
    secret = {
        "kind": "Secret",
        "metadata": {"name": "key", "namespace": stack.namespace},
        "data": {"a": base64.b64encode(b"hunter22").decode()},
    }
    api.create(secret)
    [row] = status.rows(api, stack, ["train"])
    assert "steps=12345678; part of its result file is unusable" in row.detail
    output.print_details(row)
    printed = capsys.readouterr().out
    new, old = (run.run_id for run in row.history)
    assert f"RUN         steps     [b]<i>\n{new}  12345678\n{old}            0.123457\n" in printed
    assert (f"{old}  0.1 '$(KEY)'" in printed, "\x1b" in printed) == (True, False)
    [(_, page)] = fetched(repo, lambda: api, "/apps/train")
    assert [each for each in ("[b]&lt;i&gt;", "0.123457", "&lt;b&gt;", "&lt;u&gt;[secret]") if each not in page] == []
    assert [each for each in ("<i>", "<b>", "<u>", "hunter22") if each in page] == []


@pytest.mark.parametrize("seen", ["ended", "running", "not at all"])
def test_a_success_is_confirmed_by_a_live_read_unless_every_pod_was_seen_to_end(going, seen):
    reads = []
    if seen == "running":
        pod = going.add_pod("chief", 0, spec=objects.pod_spec(nodeName="a"))
        going.settle()
        going.api.delete(pod, gracePeriodSeconds=0)
    exits(going, "chief", 0, '{"a": 1}', nodeName="a")
    going.stale = set() if seen == "ended" else {"Pod"}
    going.link.before = lambda method, kind, _: reads.append((method, kind))
    going.end()
    assert (past(going).metrics, ("pages", "Submission") in reads) == ({"a": 1}, seen != "ended")
