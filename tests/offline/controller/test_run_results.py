"""A run's arguments, folder and metrics, from the rendered Submission to what people read."""

import base64
import json

import pytest

from mlyard import render
from mlyard.cli import output
from mlyard.cluster.api import ApiError
from mlyard.cluster.files import locations
from mlyard.cluster.workloads import pods, runs, status
from mlyard.controller import run_results
from mlyard.controller import runs as controller
from mlyard.errors import MlyardError
from support.controlled import A, Cluster
from support.dashboard import fetched
from support.files import document, job, spark_job, volume

GIVEN = {"name": "MLYARD_RESULT_FILE", "value": "/dev/termination-log"}


class Tasks(Cluster):
    """A cluster on which a test ends tasks as the kubelet would."""

    def __init__(self):
        super().__init__()
        self.logs = {}

    def exits(self, role, index, message, code=0, log="", attempt=0, reason=None, env=(GIVEN,)):
        reason = reason or ("Error" if code else "Completed")
        ended = {"exitCode": code, "reason": reason, "message": message}
        pod = self.add_pod(role, index, "Failed" if code else "Succeeded", terminated=ended)
        labels = {"jobset.sigs.k8s.io/restart-attempt": str(attempt)}
        self.patch(pod, {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "env": list(env)}]}})
        self.logs[pod["metadata"]["name"]] = log
        return pod

    def log(self, pod, **query):
        if (log := self.logs.get(pod["metadata"]["name"], "")) is None:
            raise ApiError(404, "gone")
        yield from log.splitlines()[-int(query["tailLines"]) :]

    def past(self):
        self.settle()
        return runs.history([self.run()])[0]


@pytest.fixture
def cluster():
    made = Tasks()
    made.submit(A)
    made.settle()
    return made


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
    ids=lambda value: str(value)[:20].encode("ascii", "ignore").decode(),
)
def test_only_finite_numbers_become_metrics_and_the_rest_is_named(text, metrics, problem):
    result = run_results.parse(text, 4096)
    assert list(result.metrics.items()) == list(metrics.items())
    assert problem in result.problem
    assert bool(problem) == bool(result.problem)


def test_the_chief_wins_over_workers_even_once_its_pod_has_gone(cluster):
    cluster.exits("evaluator", 0, '{"by": 4}')
    assert cluster.past().metrics == {"by": 4}
    cluster.exits("worker", 10, '{"by": 3, "more": 1}')
    cluster.exits("worker", 2, '{"by": 2}')
    cluster.exits("worker", 0, "")
    assert cluster.past().metrics == {"by": 2}
    chief = cluster.exits("chief", 0, '{"by": 1}')
    assert cluster.past().metrics == {"by": 1}
    cluster.delete(chief)
    assert cluster.past().metrics == {"by": 1}


def test_metrics_are_stored_before_the_end_is(cluster):
    cluster.exits("worker", 0, '{"a": 1}')
    cluster.end()
    seen, patch = [], cluster.patch

    def watched(*arguments):
        patch(*arguments)
        [run] = runs.history([cluster.run()])
        seen.append((run.outcome, run.metrics))

    cluster.patch = watched
    cluster.settle()
    assert ("Succeeded", {"a": 1}) in seen
    assert ("Succeeded", {}) not in seen


def test_a_restart_replaces_the_result_and_a_retry_forgets_it(cluster):
    cluster.exits("chief", 0, '{"a": 1}', code=1)
    assert cluster.past().metrics == {"a": 1}
    cluster.drop("Pod")
    cluster.exits("worker", 1, '{"b": 2}', code=1, attempt=1)
    cluster.end("Failed")
    assert cluster.past().metrics == {"b": 2}
    cluster.patch(cluster.run(), {"spec": {"retried": 1}})
    cluster.drop("Pod")
    assert cluster.past().metrics == {}


LONG_LOG = "".join(f"line {number} of a long log, with some ✓\n" for number in range(200))
CUT_LOG = LONG_LOG.encode()[-2048:].decode(errors="replace")


@pytest.mark.parametrize(
    ("task", "metrics", "is_junk", "shown"),
    [
        ({"message": '{"a": 1}', "log": "boom\n"}, {"a": 1}, False, "boom"),
        ({"message": '{"a": 1}', "log": 'boom\n{"a": 1}\n'}, {"a": 1}, False, 'boom\n{"a": 1}'),
        ({"message": '{"a": 1}\n', "log": '{"a": 1}\n'}, {}, False, '{"a": 1}\n'),
        ({"message": CUT_LOG, "log": LONG_LOG}, {}, False, CUT_LOG),
        ({"message": '{"a": ', "log": "boom\n"}, {}, True, "boom"),
        ({"message": '{"a": 1}', "log": None}, {"a": 1}, False, ""),
        ({"message": "boom", "log": None}, {}, False, "boom"),
        ({"message": "no such program", "reason": "StartError"}, {}, False, "no such program"),
        ({"message": '{"a": 1}', "log": "boom\n", "env": ()}, {}, False, '{"a": 1}'),
    ],
    ids=["wrote", "wrote and printed", "printed", "long log", "junk", "log gone", "both gone", "never ran", "0.1.0"],
)
def test_a_failed_tasks_result_and_last_lines_are_never_taken_for_each_other(cluster, task, metrics, is_junk, shown):
    cluster.exits("worker", 0, code=1, **task)
    cluster.end("Failed")
    run = cluster.past()
    assert (run.metrics, bool(run.result_problem)) == (metrics, is_junk)
    assert cluster.run()["status"]["failure"]["output"] == shown


def test_a_live_pods_trouble_does_not_show_its_result(cluster):
    name = cluster.exits("evaluator", 0, '{"a": 1}', code=1)["metadata"]["name"]
    assert str(pods.trouble(cluster.get("Pod", name, "ns"))) == "exits with code 1"


def deploy(repo, api, *specs):
    """Apply the specs, and let the controller start the run of `train`."""
    repo.put(volume(), *specs)
    stack = repo.resolve()
    for obj in render.objects(stack):
        if obj["kind"] == "Submission" and api.get("Submission", "train", stack.namespace):
            api.replace(obj)
        elif obj["kind"] in ("Submission", "PersistentVolumeClaim", "ConfigMap"):
            api.create(obj | {"status": {"phase": "Bound"}}, exist_ok=True)
    for _ in range(3):
        controller.reconcile(api, stack.namespace, "train")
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
def test_every_kind_of_run_is_given_a_result_file_and_records_its_arguments_and_folder(repo, spec, has_folder):
    stack = deploy(repo, api := Cluster(), spec)
    [row] = status.rows(api, stack, ["train"])
    assert row.arguments == ("--x", "$1")
    assert row.folder == (f"/data/runs/train/{row.run_id}" if has_folder else None)
    for role in api.list("Submission")[0]["spec"]["template"]["replicatedJobs"]:
        assert pods.has_result_file(role["template"]["spec"]["template"])


def test_an_earlier_runs_folder_is_found_after_the_job_has_moved_to_another_volume(repo):
    api, nfs = Cluster(), {"server": "files.example.com", "path": "/a:/b"}
    first = deploy(repo, api, job(volumes={"/d": {"volume": "data", "subPath": "team"}})).specs["train"].run_id
    stack = deploy(repo, api, volume("far", size=None, nfs=nfs), job(volumes={"/d": "far"}))
    old, new = (locations.to_read(api, stack, "train", run_id) for run_id in (first, None))
    assert (old.source, old.inside) == ({"persistentVolumeClaim": {"claimName": "data"}}, f"team/runs/train/{first}")
    assert (new.source, new.inside) == ({"nfs": nfs}, f"runs/train/{stack.specs['train'].run_id}")
    with pytest.raises(MlyardError, match="only a volume can be copied to"):
        locations.to_write(api, stack, "train")
    with pytest.raises(MlyardError, match="did you mean 'train'"):
        locations.to_read(api, stack, "trian", None)


def test_runs_are_shown_side_by_side_with_users_text_as_text_and_no_secret(repo, capsys):
    api = Cluster()
    repo.set_stack(secrets={"key": {"existing": "key"}})
    for rate, metrics in (("0.1", {"[b]<i>": 0.123456789}), ("<b>", {"steps": 12345678})):
        stack = deploy(repo, api, job(args=[rate, "$(KEY)", "hunter22"], env={"KEY": {"secret": "key"}}))
        listed = [{"name": name, "value": value} for name, value in metrics.items()]
        api.patch(api.run("train"), {"status": {"result": {"metrics": listed, "problem": "<u>hunter22\x1b"}}})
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
