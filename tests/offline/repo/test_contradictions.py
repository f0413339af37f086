import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlyard.kinds.index import KINDS
from support.files import app, document, job, pool, spark_job, tf_job, tf_role, volume

PROXY = {"name": "proxy", "image": "a.io/proxy:1"}
SIDECAR = PROXY | {"restartPolicy": "Always"}
ONE_GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
PRIVILEGED = {"securityContext": {"privileged": True}}


def task(**fields):
    return job(**{"kind": "Job", "volumes": {"/data": "data"}} | fields)


def commanded(*command, **fields):
    return task(program=None, command=list(command), **fields)


def torch(*command, replicas=2, gpus=4, **fields):
    fields = {"framework": "pytorch", "workers": {"replicas": replicas, "gpus": gpus}} | fields
    return commanded(*command, **fields) if command else task(**fields)


def server(*args, **fields):
    return app(args=list(args), **{"ports": {"http": 8000}} | fields)


def main(**fields):
    return {"spec": {"containers": [{"name": "main", **fields}]}}


def first(container):
    return {"spec": {"initContainers": [container]}}


@pytest.fixture
def repo(repo):
    repo.put(volume(), pool(per_node=8))
    repo.set_stack(secrets={"key": {"existing": "key"}}, hostPaths=["/dev"])
    return repo


def said(repo, spec):
    repo.write("apps/train/app.yaml", "")
    repo.put(spec | {"name": "train"})
    assert repo.errors() == []
    return [f"{each.field}: {each.message}" for each in repo.problems()]


VARIABLES = [
    (task(args=["$(MLYARD_RUN_DIR)"]), task(args=["a", "$MLYARD_RUN_DIR/a"]), "args[1]: no shell reads this"),
    (commanded("sh", "-ec", "echo ${HOME}"), commanded("echo", "${HOME}"), "command[1]: no shell reads this"),
    (commanded("env", "bash", "-c", "a $HOME"), commanded("bash", "a.sh", "-c", "$HOME"), "set HOME under `env`"),
    (server("-c", "a $B1", env={"B1": "b"}), server("${B1:-c}", env={"B1": "b"}), "write $(B1)"),
    (task(args=["$5", "^a$", "${oc.env:HOME}"]), task(args=["$(MLYARD_RUNDIR)"]), "did you mean 'MLYARD_RUN_DIR'?"),
    (torch(args=["$(RANK)"]), task(args=["$(RANK)"]), "has no variable RANK"),
    (commanded("sh", "-c", "a $(nproc)"), commanded("sh", "-c", "a $(SEED)"), "has no variable SEED"),
    (server("$(A)", podPatch=main(env=[{"name": "A", "value": "a"}])), server("$(A)"), "services.server.args[0]"),
    (server("$(A)", podPatch=main(envFrom=[{"secretRef": {"name": "a"}}])), server("$(A)"), "no variable A"),
    (
        task(env={"A": {"expand": "$(MLYARD_INDEX)"}}),
        task(env={"A": "$(MLYARD_INDEX)"}),
        "env.A: $(MLYARD_INDEX) stays",
    ),
    (task(env={"A": "pa$SWORD"}), task(env={"PATH": "/opt:$PATH"}), "the image's own PATH is lost"),
    (task(), task(env={"A": {"expand": "$MLYARD_INDEX"}}), "write $(MLYARD_INDEX)"),
    (task(), task(workers={"env": {"A": {"expand": "$(B)"}}}), "workers.env.A: the container has no variable B"),
    (spark_job(args=["$(MLYARD_WORKERS)"]), spark_job(args=["$(MLYARD_INDEX)"]), "no variable MLYARD_INDEX"),
]
COMMANDS = [
    (app(command=["python3", "-m", "a"]), app(command=["python3 -m a"]), 'the command as ["python3", "-m", "a"]'),
    (commanded("env", "A=1", "a"), commanded("A=1", "a"), "set variables under `env`"),
    (task(args=["--extra-args", "--rate 2", "--name=a b"]), task(args=["--rate 2"]), "gets this as one word"),
    (commanded("sh", "-c", "a && b"), commanded("a", "&&", "b"), "gets '&&' as an argument"),
    (commanded("sh", "-c", 'a "$@"', "-", args=["b"]), commanded("sh", "-c", "a", args=["b"]), "runs only 'a'"),
]
SERVERS = [
    (server("--port", 8000), server("--port", 9000), "listen on 9000, and `ports` has 8000"),
    (server("--redis-port=6379"), server("--bind=0.0.0.0:9000"), "listen on 9000"),
    (server("--port=8500", "--rest_api_port=8000"), server("--port=$(P)", env={"P": "9000"}), "listen on 9000"),
    (server(env={"PORT": "8000"}), server(env={"PORT": "9000"}), "env.PORT: PORT makes it listen"),
    (
        server("--port=8500", image="tensorflow/serving:2.19.0", ports={"http": 8501}),
        server(command=["sh", "-c", "exec serve --port 9000"]),
        "command[2]: --port makes it listen",
    ),
    (server("--host", "::1", podPatch=first(SIDECAR)), server("--host", "127.0.0.1"), "listen on 0.0.0.0"),
    (server("--tensor-parallel-size", 4, gpus=4), server("--tensor_parallel_size=4", gpus=1), "would not start"),
    (server("-tp", 2, "-pp", 2, gpus=4), server("-tp", 2, gpus=4), "the others would be idle"),
    (server("--tp", 8, "--nnodes", 2, gpus=4), task(args=["--tp", 8], workers={"gpus": 4}), "uses 8 GPUs"),
]
DEVICES = [
    (app(env={"NVIDIA_VISIBLE_DEVICES": "none"}), app(env={"NVIDIA_VISIBLE_DEVICES": "all"}), "gives to others"),
    (app(), app(podPatch=main(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": 0}])), "DEVICES=0 would show"),
    (app(gpus=1), app(gpus=1, env={"NVIDIA_VISIBLE_DEVICES": "void"}), "would hide"),
    (app(gpus=2, env={"CUDA_VISIBLE_DEVICES": "1,0"}), app(gpus=2, env={"CUDA_VISIBLE_DEVICES": "2,3"}), "from 0"),
    (app(env={"CUDA_VISIBLE_DEVICES": "-1"}), app(gpus=1, env={"CUDA_VISIBLE_DEVICES": "-1"}), "hides some"),
    (app(podPatch=main(**PRIVILEGED)), app(pool="t4", podPatch=main(**PRIVILEGED)), "a privileged container sees"),
    (app(gpus=1, podPatch=first(PROXY | ONE_GPU)), app(gpus=1, podPatch=first(SIDECAR | ONE_GPU)), "proxy asks for 1"),
    (app(gpus=1, podPatch=main(**ONE_GPU)), app(podPatch=main(**ONE_GPU)), "remove this, and set `gpus`"),
]
MOUNTS = [
    (app(volumes={"/etc/web": "data"}), app(volumes={"/etc/": "data"}), "a mount at /etc hides"),
    (app(volumes={"/dev": {"hostPath": "/dev"}}), app(volumes={"/usr/bin": "data"}), "hides the image's programs"),
    (app(secretFiles={"/etc/key": "key"}), app(secretFiles={"/tmp": "key"}), "/tmp is a folder"),
    (app(secretFiles={"/a/b": "key"}), app(secretFiles={"/a": "key", "/a/b": "key"}), "/a is a folder"),
    (app(), app(podPatch=main(volumeMounts=[{"name": "a", "mountPath": "/lib"}])), "the image's libraries"),
]
BESIDE = {"spec": {"containers": [PROXY]}}
PATCHES = [
    (task(podPatch=first(SIDECAR)), task(podPatch=BESIDE), "podPatch.spec.containers[0]: proxy runs beside"),
    (app(podPatch=BESIDE), app(podPatch=BESIDE) | {"endsWith": "server"}, "proxy runs beside"),
    (spark_job(executors={"podPatch": BESIDE}), spark_job(driver={"podPatch": BESIDE}), "driver.podPatch"),
    (
        task(kind="TensorFlowJob", parameterServers={"podPatch": BESIDE}),
        task(kind="TensorFlowJob", chief={"podPatch": BESIDE}),
        "chief.podPatch",
    ),
    (app(), app(podPatch={"spec": {"containers": [{"name": "web", "tty": True}]}}), "name it main"),
    (app(podPatch=main(command=["a"])), task(podPatch=main(command=["a"])), "replaces what `program` says"),
    (app(), app(pool="t4", podPatch={"spec": {"nodeSelector": {"mlyard.dev/pool": "l4"}}}), "selects pool l4"),
]
PYTORCH = [
    (torch("python", "a.py", gpus=1), torch("python", "a.py"), "command[0]: starts one process"),
    (torch("python", "-m", "torch.distributed.run", "a.py"), torch("sh", "-c", "python3 a.py"), "starts one process"),
    (torch("torchrun", "--nproc_per_node=gpu"), torch("torchrun", "--nproc_per_node=2"), "each worker has 4 GPUs"),
    (torch("torchrun", "--nnodes", 2), torch("torchrun", "--nnodes", 1), "the job has 2 workers"),
    (torch("torchrun", "--standalone", replicas=1), torch("torchrun", "--standalone"), "trains alone"),
    (torch("torchrun", "--node-rank=$(RANK)"), torch("torchrun", "--node-rank=0"), "the same rank"),
    (torch("torchrun"), torch("torchrun", "--rdzv-endpoint=localhost:1"), "in its own pod"),
    (torch(gpus=1, env={"MASTER_PORT": 24000}), torch(env={"MASTER_PORT": 24000}), "set PET_MASTER_PORT instead"),
    (torch(env={"PET_NNODES": 2}), torch(env={"PET_NNODES": 3}), "`workers` makes it 2"),
    (torch(gpus=1, env={"WORLD_SIZE": 2}), torch(gpus=1, env={"WORLD_SIZE": 4}), "env.WORLD_SIZE: is 4"),
    (torch(gpus=1, replicas=1, env={"RANK": 0}), torch(gpus=1, env={"RANK": 0}), "the same rank"),
    (torch(gpus=1), torch(gpus=1, env={"MASTER_ADDR": "localhost"}), "in its own pod"),
]


@pytest.mark.parametrize(
    ("good", "bad", "expected"), VARIABLES + COMMANDS + SERVERS + DEVICES + MOUNTS + PATCHES + PYTORCH
)
def test_a_contradiction_gets_one_warning_and_its_twin_none(repo, good, bad, expected):
    assert said(repo, good) == []
    [warning] = said(repo, bad)
    assert expected in warning


def test_a_warning_points_at_the_line_of_the_role_or_of_the_job_that_has_the_field(repo):
    spec = """
        apiVersion: mlyard/v1
        kind: TensorFlowJob
        name: train
        image: a.io/train:1
        command: []
        args:
          - --save
          - $(NOWHERE)
        workers: {replicas: 2}
        evaluator:
          args: [$(NOTHING)]
    """
    repo.write("apps/train/app.yaml", spec)
    assert [(each.line, each.field) for each in repo.problems()] == [(8, "args[1]"), (11, "evaluator.args[0]")]


def test_the_second_container_of_a_tfjob_is_warned_of_once_at_its_own_line(repo):
    role = tf_role()
    role["template"]["spec"]["containers"].append(PROXY)
    repo.put(tf_job(Worker=role) | {"name": "train"})
    [problem] = [each for each in repo.problems() if "runs beside" in each.message]
    assert "name: proxy" in (repo.root / problem.file).read_text().splitlines()[problem.line - 1]


def test_each_kind_names_every_variable_that_it_renders(repo):
    service = {"image": "a.io/a:1", "gpus": 1, "ports": {"web": 80}, "endpoints": {"web": {"token": "TOKEN"}}}
    specs = [
        task(name="first-one"),
        torch(name="torch", after="first-one"),
        task(name="flow", kind="TensorFlowJob", parameterServers={}, evaluator={}),
        spark_job("spark", after="first-one"),
        document("App", "batch", services={"main": service}, endsWith="main"),
        document("App", "plain", services={"main": service}),
    ]
    for spec in specs:
        repo.write(f"apps/{spec['name']}/train.py", "")
    repo.put(*specs)
    repo.put(pool(per_node=16))
    stack = repo.resolve()
    for resolved in (stack.specs[spec["name"]] for spec in specs):
        kind = KINDS[resolved.spec.kind]
        for role, pod in kind.pod_templates(stack, resolved):
            rendered = {each["name"] for each in pod["spec"]["containers"][0]["env"]}
            assert rendered - kind.variables(resolved, role) <= {"NVIDIA_VISIBLE_DEVICES"}


KEYS = "env envFrom command args resources limits nvidia.com/gpu securityContext volumeMounts name value mountPath"
ANYTHING = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "-c", "sh", "$(A)", "NVIDIA_VISIBLE_DEVICES"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3),
    max_leaves=8,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.dictionaries(st.sampled_from(KEYS.split()[:9]), ANYTHING), ANYTHING)
def test_a_patch_of_any_shape_is_read_without_a_crash(repo, container, others):
    patch = {"spec": {"containers": [container | {"name": "main"}], "initContainers": others, "nodeSelector": others}}
    said(repo, torch(podPatch=patch))
