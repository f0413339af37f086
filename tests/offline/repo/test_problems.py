import copy

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlyard import render
from mlyard.repo import InvalidError
from support.files import app, document, job, pool, volume


def test_every_problem_is_reported_in_one_pass_with_its_place_and_fix(repo):
    repo.put(pool("v100"), volume("datasets"))
    repo.write(
        "apps/train/app.yaml",
        """
        apiVersion: mlyard/v1
        kind: TensorflowJob
        name: train
        imgae: tensorflow/tensorflow
        program: trian.py
        workers:
          memory: 512
          replicas: 2
          replicas: 3
          pool: v10
        volumes: {/data: dataset}
        """,
    )
    repo.write("gpu/more.yaml", "apiVersion: mlyard/v1\nkind: Volume\nname: v100\nsize: 512m\n")
    assert repo.errors() == [
        "apps/train/app.yaml:2: error: kind: 'TensorflowJob' is not a kind; did you mean 'TensorFlowJob'?",
        "apps/train/app.yaml:4: error: imgae: unknown key; did you mean 'image'?",
        "apps/train/app.yaml:5: error: program: there is no file 'trian.py' beside the spec; did you mean 'train.py'?",
        "apps/train/app.yaml:7: error: workers.memory: '512' is only 512 bytes; did you mean 512Mi?",
        "apps/train/app.yaml:9: error: workers.replicas: is already set on line 8; keep one of the two",
        "apps/train/app.yaml:10: error: workers.pool: there is no NodePool named 'v10'; did you mean 'v100'?",
        "apps/train/app.yaml:11: error: volumes./data: there is no Volume named 'dataset'; did you mean 'datasets'?",
        "gpu/more.yaml:3: error: name: 'v100' is also the name of the NodePool at apps/v100/app.yaml:1; rename one",
        "gpu/more.yaml:4: error: size: '512m' means thousandths of a byte; did you mean 512Mi?",
    ]


@pytest.mark.parametrize(
    ("accepted", "refused", "field", "fix"),
    [
        (app(memory="8Gi"), app(memory="8GB"), "services.server.memory", "did you mean 8Gi?"),
        (app(cpu="1m"), app(cpu="0.0001"), "services.server.cpu", "1m or more"),
        (app("a" * 56), app("a" * 57), "services.server", "shorten the app or service by 1"),
        (app("my-app"), app("My_App"), "name", "did you mean 'my-app'?"),
        (app("registry"), app("mlyard-registry"), "name", "choose another"),
        (app(ports={"a" * 15: 80}), app(ports={"a" * 16: 80}), f"services.server.ports.{'a' * 16}", "shorten it to 15"),
        (app(ports={"a": 80, "b": 81}), app(ports={"a": 80, "b": 80}), "services.server.ports", "keep one"),
        (app(ports={"a": 80}, ready={"path": "/"}), app(ready={"path": "/"}), "services.server.ready", "add one"),
        (app(env={"A": ""}), app(env={"A": None}), "services.server.env.A", 'write ""'),
        (app(env={"A": "b"}), app(env={"A": {"secret": "b"}}), "services.server.env.A.secret", "mlyard:secrets"),
        (app(), app(serviceAccount="me"), "services.server.serviceAccount", "mlyard:serviceAccounts"),
        (app(secretFiles={}), app(secret_files={}), "services.server.secret_files", "did you mean 'secretFiles'?"),
        (app(args=["a"]), app(args="a b"), "services.server.args", "must be a list"),
        (app(image="a/b:c"), app(image="./docker"), "services.server.image", "{build: FOLDER}"),
        (app(), app(image={"build": "docker"}), "services.server.image.build", "no Dockerfile"),
        (app(), app(image={"build": "../../.."}), "services.server.image.build", "outside the repository"),
        (app(podPatch={"spec": {}}), app(podPatch={"hostIPC": True}), "services.server.podPatch", "spec.hostIPC?"),
        (app(volumes={"/d": "data"}), app(volumes={"d": "data"}), "services.server.volumes.d", "'/d'?"),
        (app(gpus=2), app(gpus=3), "services.server.gpus", "no NodePool has 3"),
        (app(gpus=2, pool="t4"), app(gpus=3, pool="t4"), "services.server.gpus", "a node of pool t4 has 2"),
        (job(), job(program="../train/train.py"), "program", "outside the spec's folder"),
        (job(), job(workers={"replicas": 0}), "workers.replicas", "from 1 to 1000"),
        (job(), job(env={"TF_CONFIG": "{}"}), "env", "remove it"),
        (job(), job(runVolume="data"), "runVolume", "add it to volumes"),
        (pool("a" * 51), pool("a" * 52), "name", "shorten it to 51"),
        (pool("b"), pool("b", nodes={"selector": {"a": "b"}}), "nodes", "a selector and a count"),
        (pool("z"), pool("z", nodes={"names": ["t4-1"]}), "nodes.names[0]", "already in pool t4"),
        (volume("v"), volume("v", apiVersion="mlyard/v2"), "apiVersion", "did you mean 'mlyard/v1'?"),
    ],
)
def test_a_fault_is_refused_and_its_nearest_twin_accepted(repo, accepted, refused, field, fix):
    repo.put(pool(), volume(), accepted)
    assert repo.errors() == []
    repo.remove(accepted["name"])
    repo.put(refused)
    [problem] = [each for each in repo.problems() if each.severity == "error"]
    assert (problem.file, problem.field) == (f"apps/{refused['name']}/app.yaml", field)
    assert fix in problem.message
    with pytest.raises(InvalidError):
        repo.resolve()


def test_the_longest_job_name_fits_the_longest_pod_name(repo):
    for name in ("a" * 32, "b" * 33):
        repo.write(f"apps/{name}/train.py", "")
    repo.put(job("a" * 32, evaluator={}))
    run = repo.resolve().specs["a" * 32]
    assert len(f"{run.spec.name}-{run.run_id}-evaluator-0-0-abcde") == 63
    repo.put(job("b" * 33))
    assert "shorten it to 32" in repo.errors()[0]


def test_a_pool_must_be_named_only_where_several_fit(repo):
    repo.put(pool("small", 1), pool("big", 4), app("two", gpus=2), app("one", gpus=1))
    [error] = repo.errors()
    assert error.startswith("apps/one/")
    assert "add `pool:` with one of big, small" in error


def test_two_apps_may_not_derive_the_same_object_name(repo):
    repo.put(
        document("App", "a", services={"b-c": {"image": "x"}}), document("App", "a-b", services={"c": {"image": "x"}})
    )
    assert "would be named 'a-b-c'" in repo.errors()[0]


def test_a_broken_pool_does_not_also_blame_those_who_use_it(repo):
    repo.put(app(gpus=1, pool="t4"), pool(per_node="two"))
    assert [problem.field for problem in repo.problems()] == ["gpu.perNode"]
    repo.write("apps/t4/app.yaml", "kind: [NodePool")
    assert [problem.file for problem in repo.problems()] == ["apps/t4/app.yaml"]


def test_risky_storage_is_a_warning_that_stops_nothing(repo):
    repo.put(job(), volume(shared=False), app(replicas=2, volumes={"/d": "data"}))
    assert [each.field for each in repo.resolve().warnings] == ["volumes", "services.server.replicas"]


def paths_in(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, child in children for found in [(*path, key), *paths_in(child, (*path, key))]]


SHARED = {
    "env": {"A": {"secret": "s"}},
    "volumes": {"/d": "data"},
    "podPatch": {"spec": {"containers": [{"name": "main"}]}},
}
WHOLE = {
    "apps/train/app.yaml": job(workers={"gpus": 1, "pool": "t4", "cpu": 1}, files=["*.py"], args=["a"], **SHARED),
    "apps/web.yaml": app(ports={"http": 80}, ready={"path": "/"}, memory="1Gi", **SHARED),
    "apps/data.yaml": volume(),
    "gpu/t4.yaml": pool(),
    "stacks/Pulumi.local.yaml": {
        "config": {
            "mlyard:cluster": {"sandbox": True},
            "mlyard:registry": {"url": "example.com/a", "username": "u", "password": {"secret": "s"}},
            "mlyard:images": {"replace": {"a": "b"}},
            "mlyard:include": ["*"],
            "mlyard:overrides": {"data": {"size": "2Gi"}},
            "mlyard:secrets": {"s": {"secure": "v1:x"}},
        }
    },
}
ODD = st.sampled_from([None, "", ".", "**x", "a\0", "-1", "9" * 5000, "é", True, 1.5, [], [None], [[]], {}, {"a": {}}])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)
@given(st.sampled_from(paths_in(WHOLE)), ODD)
def test_any_value_in_any_field_gives_objects_or_problems(repo, path, value):
    files = parent = copy.deepcopy(WHOLE)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    for name, content in files.items():
        repo.write(name, yaml.safe_dump(content))
    assert repo.errors() or render.objects(repo.resolve())
