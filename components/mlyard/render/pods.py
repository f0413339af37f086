"""Pod templates, from the container fields that all kinds share."""

import functools
import hashlib
import re
from typing import Any, NamedTuple

from mlyard import spec
from mlyard.render import code, images
from mlyard.render.metadata import present
from mlyard.repo import ResolvedSpec, ResolvedStack, Stack
from mlyard.spec import resources
from mlyard.spec.containers import Env
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

LOCKED_DOWN = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
RESTRICTED = LOCKED_DOWN | {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "readOnlyRootFilesystem": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}
NOT_TO_BE_MOVED = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}

_SHARED_MEMORY = "/dev/shm"


class Gpus(NamedTuple):
    """What each pod of a role asks of its pool."""

    pool: str
    resource: str
    each: int


def template(stack: ResolvedStack, resolved: ResolvedSpec, role: Role, *additions: Object) -> Object:
    """Return the role's pod template, with its kind's `additions` and then the user's `podPatch` merged in."""
    container, pool, gpus = role.container, next(iter(stack.pools_for(role)), None), gpus_of(stack, role)
    image, is_run = images.of_role(stack, resolved, role), isinstance(container, spec.Run)
    amounts = present(cpu=role.resources.cpu, memory=role.resources.memory)
    mounts, volumes = storage(stack, container, shared_memory=bool(gpus) or is_run)
    limits = amounts | ({gpus.resource: str(gpus.each)} if gpus else {})
    if isinstance(container, spec.Service):
        limits |= present(cpu=container.max_cpu, memory=container.max_memory)
    main = present(
        name=resources.MAIN_CONTAINER,
        image=image,
        args=[argument(each) for each in container.args],
        env=_variables(stack, _gpu_variables(pool if gpus else None, is_run=is_run) | container.env),
        resources=present(requests=amounts, limits={k: v for k, v in limits.items() if v != "unlimited"}),
        volumeMounts=mounts,
        terminationMessagePolicy="FallbackToLogsOnError",
    )
    account = container.service_account
    pod = present(
        containers=[main],
        volumes=volumes,
        nodeSelector=pool and pool.selector,
        tolerations=pool and tolerations(pool),
        runtimeClassName=runtime_class(stack, pool) if pool and gpus else None,
        imagePullSecrets=images.pull_secrets(stack, image),
        serviceAccountName=account and (stack.settings.service_accounts[account].existing or account),
        automountServiceAccountToken=bool(account),
        # A Service named `model` would otherwise set MODEL_PORT=tcp://... in every pod of the namespace.
        enableServiceLinks=False,
    )
    whole = code.added_to(stack, resolved, role, functools.reduce(patched, additions, {"spec": pod}))
    final: Object = functools.reduce(patched, (_expanded(container, whole), container.pod_patch), whole)
    if role.path in resolved.code and "initContainers" not in final["spec"]:
        # An image with no shell needs a patch that drops `prepare`, and it still needs its code.
        final["spec"]["initContainers"] = [
            each for each in whole["spec"]["initContainers"] if each["name"] != "prepare"
        ]
    return final


def _expanded(container: spec.Container, template: Object) -> Object:
    """They go last, since Kubernetes fills in only earlier variables. What is known already is filled in here."""
    known = {
        each["name"]: each["value"] for each in template["spec"]["containers"][0].get("env", ()) if "value" in each
    }
    env = [
        {
            "name": name,
            "value": re.sub(r"\$\((\w+)\)", lambda found: known.get(found[1], found[0]), argument(each.expand)),
        }
        for name, each in sorted(container.env.items())
        if isinstance(each, spec.Expanded)
    ]
    return {"spec": {"containers": [{"name": resources.MAIN_CONTAINER, "env": env}]}} if env else {}


def shape(role: str, count: int, template: Object) -> Object:
    """Return what the controller needs to know of some pods to find room for them."""
    pod = template["spec"]
    containers = [present(name=each["name"], resources=each.get("resources")) for each in pod["containers"]]
    places = present(nodeSelector=pod.get("nodeSelector"), tolerations=pod.get("tolerations"))
    return {"role": role, "pods": count, "spec": {"containers": containers, **places}}


def gpus_of(stack: ResolvedStack, role: Role) -> Gpus | None:
    pool = next(iter(stack.pools_for(role)), None)
    resource = pool and pool.resource_for(role.resources.mig)
    return Gpus(pool.name, resource, role.resources.gpus) if pool and resource and role.resources.gpus else None


def tolerations(pool: spec.NodePool) -> list[Object]:
    """Tolerate by key alone: a cloud gives its GPU nodes the usual taint with a value of its own."""
    keys = [resources.GPU_RESOURCE] * bool(pool.gpu) + [taint.key for taint in pool.taints or ()]
    return [{"key": key, "operator": "Exists"} for key in dict.fromkeys(keys)]


def runtime_class(stack: Stack, pool: spec.NodePool) -> str | None:
    return pool.object_name if pool.runtime else stack.settings.cluster.runtime_class


def argument(text: str) -> str:
    """Keep Kubernetes from turning `$$` into `$`, but let it expand `$(NAME)`."""
    return re.sub(r"\$(?!\(\w+\))", "$$", text)


def variable(name: str, value: str) -> Object:
    return {"name": name, "value": value.replace("$", "$$")}


def patched(base: Any, patch: Any) -> Any:
    """Merge mappings by key, where null removes. In lists of mappings, merge items by name and append the rest."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {key: patched(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(patch, list) and all(isinstance(item, dict) for item in base + patch):
        items = list(base)
        for item in patch:
            same = [index for index, old in enumerate(items) if _identity(item) and _identity(old) == _identity(item)]
            if same:
                items[same[0]] = patched(items[same[0]], item)
            else:
                items.append(item)
        return items
    return patch


def _identity(item: Object) -> object:
    # One volume may be mounted at several paths, so mounts are told apart by path.
    return item.get("mountPath") or item.get("name")


def _gpu_variables(pool: spec.NodePool | None, *, is_run: bool) -> Env:
    if pool is None:
        # CUDA images set this to `all`, which would hand every GPU of the node to a pod that asked for none.
        return {"NVIDIA_VISIBLE_DEVICES": "void"}
    # TensorFlow takes all of a card's memory at once. Servers always get this, so that sharing a pool restarts none.
    return {"TF_FORCE_GPU_ALLOW_GROWTH": "true"} if pool.sharing.time_slicing or not is_run else {}


def _variables(stack: Stack, env: Env) -> list[Object]:
    return [
        variable(name, value)
        if isinstance(value, str)
        else {"name": name, "valueFrom": {"secretKeyRef": _secret_key(stack, value.secret)}}
        for name, value in sorted(env.items())
        if not isinstance(value, spec.Expanded)
    ]


def _secret_key(stack: Stack, name: str) -> Object:
    secret = stack.settings.secrets[name]
    return {"name": secret.existing or name, "key": secret.key}


def storage(
    stack: ResolvedStack, container: spec.Container, *, shared_memory: bool
) -> tuple[list[Object], list[Object]]:
    """Return the container's mounts, and the pod's volumes."""
    mounts: list[Object] = []
    volumes: dict[str, Object] = {}
    for path, mount in container.mounts.items():
        source = _source(stack, mount)
        # A claim that is two volumes of one pod is never mounted.
        name = next(
            (name for name, each in volumes.items() if each == source), mount.volume or _hashed("claim", source)
        )
        volumes[name] = source
        mounts.append(present(name=name, mountPath=path, readOnly=mount.read_only or None, subPath=mount.sub_path))
    for path, secret in sorted(container.secret_files.items()):
        name, source = _hashed("secret", secret), _secret_key(stack, secret)
        volumes[name] = {"secret": {"secretName": source["name"], "items": [{"key": source["key"], "path": "value"}]}}
        mounts.append({"name": name, "mountPath": path, "subPath": "value", "readOnly": True})
    size = container.shared_memory if isinstance(container, spec.Service) else None
    if (shared_memory or size) and _SHARED_MEMORY not in container.volumes:
        # The default 64 MiB is too little for NCCL and for data loaders.
        volumes["mlyard-shm"] = {"emptyDir": present(medium="Memory", sizeLimit=size)}
        mounts.append({"name": "mlyard-shm", "mountPath": _SHARED_MEMORY})
    return mounts, [{"name": name, **source} for name, source in volumes.items()]


def _source(stack: ResolvedStack, mount: spec.Mount) -> Object:
    volume = stack.specs[mount.volume].spec if mount.volume else None
    if mount.host_path:
        return {"hostPath": {"path": mount.host_path}}
    if not isinstance(volume, spec.Volume):
        return {"persistentVolumeClaim": {"claimName": mount.claim}}
    if volume.nfs:
        return {"nfs": volume.nfs.model_dump()}
    return {"persistentVolumeClaim": {"claimName": volume.existing_claim or volume.name}}


def _hashed(what: str, source: object) -> str:
    return f"mlyard-{what}-{hashlib.sha256(str(source).encode()).hexdigest()[:8]}"
