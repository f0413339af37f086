"""The pod template of one role of a job: how it starts, and what it is told."""

import dataclasses
import re

from mlyard import spec
from mlyard.render import code, images, pods
from mlyard.render.metadata import Owner, present
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.containers import Mount
from mlyard.spec.jobs import Group
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

TYPES = {"workers": "worker", "parameterServers": "ps", "chief": "chief", "evaluator": "evaluator"}

FILES = "/mlyard/files"
_SCRATCH = "/mlyard/scratch"
_TORCH_PORT = "29500"
# TensorFlow swallows SIGTERM, so every restart of a group waits this long.
_SECONDS_TO_STOP = 5
# What the launcher does, for a program that is not Python. It gives up on a name, since that peer may have ended.
_PREPARE = """\
mkdir -p "$MLYARD_RUN_DIR"
chmod 1777 "${MLYARD_RUN_DIR%/*/*}" "${MLYARD_RUN_DIR%/*}" 2>/dev/null
[ -n "$MLYARD_START" ] && command -v getent >/dev/null || exit 0
tries=600 IFS=,
for peer in $MLYARD_CHIEF_HOSTS $MLYARD_PS_HOSTS $MLYARD_WORKER_HOSTS; do
  until getent hosts "${peer%:*}" >/dev/null || [ $((tries -= 1)) -le 0 ]; do sleep 1; done
done
"""


def templates(stack: ResolvedStack, resolved: ResolvedSpec, file_keys: dict[str, str]) -> list[tuple[Role, Object]]:
    return [(role, _template(stack, resolved, role, file_keys)) for role in resolved.spec.roles]


def in_a_run(
    stack: ResolvedStack, resolved: ResolvedSpec, role: Role, file_keys: dict[str, str]
) -> tuple[Role, Object]:
    """Return the role with the volumes of the runs before it, and what any run adds to a pod."""
    work, run_id, home = resolved.spec, str(resolved.run_id), _home(resolved)
    assert isinstance(work, spec.Work)
    plain, container = _earlier_folders(stack, work, role.container)
    plain["MLYARD_RUN_ID"], volumes, mounts = run_id, list[Object](), list[Object]()
    if file_keys:
        items = [{"key": key, "path": path} for path, key in file_keys.items()]
        source = {"name": resources.run_name(work.name, run_id), "items": items, "defaultMode": 0o555}
        volumes.append({"name": "mlyard-files", "configMap": source})
        mounts.append({"name": "mlyard-files", "mountPath": FILES, "readOnly": True})
    plain[resources.RESULT_FILE] = resources.TERMINATION_LOG
    if isinstance(work, spec.Run):
        plain["MLYARD_RUN_DIR"] = _folder(resolved)
        if home is None:
            volumes.append({"name": "mlyard-scratch", "emptyDir": {}})
            mounts.append({"name": "mlyard-scratch", "mountPath": _SCRATCH})
    env = [pods.variable(name, value) for name, value in plain.items()]
    pod = present(
        restartPolicy="Never",
        # As its container's first process, a program would not be ended by SIGTERM.
        shareProcessNamespace=True,
        terminationGracePeriodSeconds=_SECONDS_TO_STOP,
        containers=[present(name=resources.MAIN_CONTAINER, env=env, volumeMounts=mounts)],
        volumes=volumes,
    )
    # An injected sidecar would keep the pod running after its program has ended.
    labels = Owner(stack, resolved).labels | {resources.RUN_ID: run_id, "sidecar.istio.io/inject": "false"}
    additions = {"metadata": {"labels": labels, "annotations": pods.NOT_TO_BE_MOVED}, "spec": pod}
    return dataclasses.replace(role, container=container), additions


def _template(stack: ResolvedStack, resolved: ResolvedSpec, role: Role, file_keys: dict[str, str]) -> Object:
    role, common = in_a_run(stack, resolved, role, file_keys)
    home, env, [given] = _home(resolved), _variables(resolved, role), common["spec"]["containers"]
    main = present(
        name=resources.MAIN_CONTAINER,
        command=[pods.argument(each) for each in _command(resolved, role)],
        workingDir=f"{FILES}/program" if resolved.files else None,
        env=[each for each in env if each["name"] not in role.container.env],
    )
    pod: Object = {"containers": [main | ({"args": None} if _is_server(resolved, role) else {})]}
    if role.name == "evaluator":
        # It holds no state, so the kubelet may restart it for as long as training lasts.
        pod["restartPolicy"] = "OnFailure"
    if not is_launched(resolved, role) and (home or _start(resolved, role)):
        mounts = pods.storage(stack, role.container, shared_memory=False)[0] + given.get("volumeMounts", [])
        prepare = {
            "name": "prepare",
            "image": images.of_role(stack, resolved, role),
            "command": ["sh", "-c", pods.argument(_PREPARE)],
            "env": [*given["env"], *env, pods.variable("NVIDIA_VISIBLE_DEVICES", "void")],
            "volumeMounts": [each for each in mounts if each["mountPath"] == (home or _SCRATCH)],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        pod["initContainers"] = [prepare]
    return pods.template(stack, resolved, role, common, {"spec": pod})


def is_launched(resolved: ResolvedSpec, role: Role) -> bool:
    """Whether the role starts through mlyard's launcher, which needs Python."""
    assert isinstance(role.container, spec.Run)
    return _is_server(resolved, role) or bool(role.container.module) or _entry(resolved, role).endswith(".py")


def _is_server(resolved: ResolvedSpec, role: Role) -> bool:
    job = resolved.spec
    return isinstance(job, spec.TensorFlowJob) and job.mlyard_serves and role.name in ("workers", "parameterServers")


def _entry(resolved: ResolvedSpec, role: Role) -> str:
    assert isinstance(role.container, spec.Run)
    program = role.container.program or ""
    return program if program[:1] in ("", "/") else f"./{code.entry(resolved, role, program)}"


def _command(resolved: ResolvedSpec, role: Role) -> list[str]:
    job, entry, launcher = role.container, _entry(resolved, role), ["python3", f"{FILES}/launch.py"]
    assert isinstance(job, Group)
    if _is_server(resolved, role):
        return launcher
    if not is_launched(resolved, role):
        return [entry] if entry else list(job.command or ())
    started = ["-m", job.module] if job.module else [entry]
    if _is_pytorch(job) and role.resources.gpus > 1:
        return [*launcher, "-m", "torch.distributed.run", *started]
    return [*launcher, *started]


def _is_pytorch(job: spec.Spec) -> bool:
    return isinstance(job, spec.Job) and job.framework == "pytorch"


def _home(resolved: ResolvedSpec) -> str | None:
    return resolved.spec.home if isinstance(resolved.spec, spec.Run) else None


def _folder(resolved: ResolvedSpec) -> str:
    return f"{_home(resolved) or _SCRATCH}/runs/{resolved.spec.name}/{resolved.run_id}"


def _start(resolved: ResolvedSpec, role: Role) -> str | None:
    """What a task waits for: nothing, its peers' names, or also their launchers."""
    job = resolved.spec
    is_group = sum(each.replicas for each in job.roles) > 1 and role.name != "evaluator"
    if not (is_group and (isinstance(job, spec.TensorFlowJob) or _is_pytorch(job))):
        return None
    members = [each for each in job.roles if each.name != "evaluator"]
    may_rejoin = any(each.name == "parameterServers" for each in members)
    return "together" if not may_rejoin and all(is_launched(resolved, each) for each in members) else "named"


def _variables(resolved: ResolvedSpec, role: Role) -> list[Object]:
    """Lists of addresses come from the run's ConfigMap, so that neither a Submission nor a pod grows with the job."""
    job, run_id = resolved.spec, str(resolved.run_id)
    assert isinstance(job, Group)
    run = resources.run_name(job.name, run_id)
    plain = present(
        MLYARD_WORKERS=str(job.workers.replicas),
        MLYARD_ROLE=TYPES[role.name],
        MLYARD_START=_start(resolved, role),
        MLYARD_DONE_FILE=f"{_folder(resolved)}/DONE" if "evaluator" in job.tasks else None,
        GRPC_FAIL_FAST="use_caller" if "parameterServers" in job.tasks else None,
    )
    index = {"fieldRef": {"fieldPath": f"metadata.annotations['{resources.TASK_INDEX}']"}}
    sourced = {"MLYARD_INDEX": index} | {
        name: {"configMapKeyRef": {"name": run, "key": name}} for name in (resources.CLUSTER, *resources.HOSTS.values())
    }
    derived = {}
    # An Estimator refuses a cluster of one worker, so an image that runs alone is told of none, as under Kubeflow.
    if isinstance(job, spec.TensorFlowJob) and (
        job.program or job.module or sum(each.replicas for each in job.roles) > 1
    ):
        task = f'{{"type": "{TYPES[role.name]}", "index": $(MLYARD_INDEX)}}'
        derived["TF_CONFIG"] = f'{{"cluster": $({resources.CLUSTER}), "task": {task}, "environment": "cloud"}}'
    if _is_pytorch(job):
        first = {"MASTER_ADDR": resources.host(run, "worker", 0), "MASTER_PORT": _TORCH_PORT}
        derived = first | {"WORLD_SIZE": str(role.replicas), "RANK": "$(MLYARD_INDEX)", "LOCAL_RANK": "0"}
        # torchrun reads its options from these.
        nodes = {"NNODES": str(role.replicas), "NODE_RANK": "$(MLYARD_INDEX)"}
        nodes["NPROC_PER_NODE"] = str(max(role.resources.gpus, 1))
        derived |= {f"PET_{name}": value for name, value in (first | nodes).items()}
    return [
        *(pods.variable(name, value) for name, value in plain.items()),
        *({"name": name, "valueFrom": source} for name, source in sourced.items()),
        *({"name": name, "value": value} for name, value in derived.items()),
    ]


def _earlier_folders(
    stack: ResolvedStack, work: spec.Work, container: spec.Container
) -> tuple[dict[str, str], spec.Container]:
    """Return a variable for each earlier run's folder, and the container with the volumes that it lacks for those."""
    variables: dict[str, str] = {}
    for name in work.after:
        earlier = stack.specs[name]
        if (home := _home(earlier)) is None:
            continue
        assert isinstance(earlier.spec, spec.Run)
        source = earlier.spec.mounts[home].model_copy(update={"read_only": True})
        place = next((path for path, each in container.mounts.items() if _same_folder(each, source)), None)
        if place is None:
            place = f"/mlyard/after/{name}"
            container = container.model_copy(update={"volumes": container.volumes | {place: source}})
        folder = f"{place}/runs/{name}/{earlier.run_id}"
        variables.setdefault("MLYARD_AFTER_DIR", folder)
        variables[f"MLYARD_AFTER_DIR_{re.sub('-', '_', name).upper()}"] = folder
    return variables, container


def _same_folder(one: Mount, other: Mount) -> bool:
    return one.model_dump(exclude={"read_only"}) == other.model_dump(exclude={"read_only"})
