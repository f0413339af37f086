"""From `NAME` or `NAME/PART` on the command line to the pods and ports that it means."""

import contextlib

from mlyard.cluster import pods
from mlyard.cluster.api import Api, ApiError
from mlyard.errors import MlyardError
from mlyard.repo import Stack
from mlyard.repo.problems import suggestion
from mlyard.spec import resources
from mlyard.spec.resources import Object


def pods_of(api: Api, stack: Stack, target: str, *, may_be_gone: bool = False) -> list[Object]:
    """Return the pods of a spec. A part is a service (`server`), a role (`worker`) or one pod (`worker-1`)."""
    name, _, part = target.partition("/")
    labels = stack.labels | {resources.NAME: name}
    found = api.list("Pod", stack.namespace, labels)
    if not found and stack.settings.cluster.platform:
        # Someone with rights in the stack's namespace alone may not look there.
        with contextlib.suppress(ApiError):
            found = api.list("Pod", resources.SYSTEM_NAMESPACE, labels)
    found = sorted((pod for pod in found if not resources.is_leaving(pod)), key=pods.short_name)
    chosen = [pod for pod in found if (part in _parts(pod) if part else not _is_beside_a_job(pod))]
    if part and found and not chosen and not may_be_gone:
        raise MlyardError(f"{name} has no part {part!r}; {suggestion(part, set().union(*map(_parts, found)))}")
    return chosen


def port_of(api: Api, stack: Stack, target: str, port_name: str | None) -> tuple[Object, int]:
    """Return a ready pod of an app's service, and the number of its named or first port."""
    name, _, part = target.partition("/")
    services = api.list("Service", stack.namespace, stack.labels | {resources.NAME: name})
    by_part = {resources.labels_of(service).get(resources.SERVICE, ""): service for service in services}
    if not by_part:
        raise MlyardError(f"{name} has no ports; add `ports:` to a service, or `tensorboard: true` to a job")
    if not part and len(by_part) == 1:
        [part] = by_part
    if part not in by_part:
        raise MlyardError(f"Say which service to open: {', '.join(f'{name}/{each}' for each in by_part)}")
    ports = {port["name"]: port["port"] for port in by_part[part]["spec"]["ports"]}
    if port_name and port_name not in ports:
        raise MlyardError(f"{name}/{part} has no port {port_name!r}; {suggestion(port_name, ports)}")
    ready = [pod for pod in pods_of(api, stack, f"{name}/{part}") if pods.is_ready(pod)]
    if not ready:
        raise MlyardError(f"{name}/{part} has no ready pod; `mlyard status` says why")
    return ready[0], ports[port_name or next(iter(ports))]


def _parts(pod: Object) -> set[str]:
    return {pods.short_name(pod), *filter(None, [pods.role(pod)])}


def _is_beside_a_job(pod: Object) -> bool:
    labels = resources.labels_of(pod)
    return resources.SERVICE in labels and labels.get(resources.KIND) != "App"
