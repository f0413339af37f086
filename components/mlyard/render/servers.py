"""A service that keeps running is a Deployment."""

from mlyard import spec
from mlyard.render import code, endpoints, pods
from mlyard.render.metadata import Owner, present, secret_versions
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

# With no port to probe, staying up this long is the only sign that a container has started.
_SECONDS_WITHOUT_A_CRASH = 5


def objects(stack: ResolvedStack, resolved: ResolvedSpec, part: str, role: Role) -> list[Object]:
    service, selector = service_of(role), {resources.NAME: resolved.spec.name, resources.SERVICE: part}
    body = present(
        replicas=service.replicas,
        strategy={"type": "RollingUpdate", "rollingUpdate": _rolling_update(stack, service)},
        template=pods.template(stack, resolved, role, as_a_server(stack, resolved, role, selector)),
    )
    return [deployment(stack, resolved, role, part, selector, body), *endpoints.objects(stack, resolved, part, service)]


def service_of(role: Role) -> spec.Service:
    assert isinstance(role.container, spec.Service)
    return role.container


def as_a_server(stack: ResolvedStack, resolved: ResolvedSpec, role: Role, labels: dict[str, str]) -> Object:
    service = service_of(role)
    versions = (
        {} if resolved.spec.ends and isinstance(resolved.spec, spec.App) else secret_versions(stack, service.secrets)
    )
    source = {"secretKeyRef": {"name": resources.token_name(resolved.spec.name), "key": "token"}}
    tokens = sorted({each.token for each in service.endpoints.values() if each.token})
    main = main_container(resolved, role) | present(env=[{"name": name, "valueFrom": source} for name in tokens])
    metadata = present(labels=Owner(stack, resolved).labels | labels, annotations=versions)
    return {"metadata": metadata, "spec": {"containers": [main]}}


def deployment(
    stack: ResolvedStack, resolved: ResolvedSpec, role: Role, part: str, selector: dict[str, str], body: Object
) -> Object:
    is_probed = "readinessProbe" in body["template"]["spec"]["containers"][0]
    body |= present(selector={"matchLabels": selector}, minReadySeconds=None if is_probed else _SECONDS_WITHOUT_A_CRASH)
    # By this label the controller keeps a server's GPUs out of the queue's quota.
    marks = {resources.POOL: gpus.pool} if (gpus := pods.gpus_of(stack, role)) else {}
    if int(selector.get(resources.INSTANCE, -1)) >= role.essential:
        marks = {resources.ELASTIC: "true"}
    name = f"{resolved.spec.name}-{part}"
    return Owner(stack, resolved).make("apps/v1", "Deployment", name, labels=selector | marks, spec=body)


def main_container(resolved: ResolvedSpec, role: Role) -> Object:
    service = service_of(role)
    ports = [
        present(name=port, containerPort=number, protocol=endpoints.protocol(service, port))
        for port, number in service.ports.items()
    ]
    return present(
        name=resources.MAIN_CONTAINER,
        command=[pods.argument(each) for each in _command(resolved, role)],
        workingDir=service.work_dir,
        ports=ports,
        readinessProbe=_probe(service),
    )


def _command(resolved: ResolvedSpec, role: Role) -> list[str]:
    service = service_of(role)
    if service.module:
        return ["python3", "-u", "-m", service.module]
    if not service.program:
        return list(service.command)
    entry = f"{code.WORK}/{code.entry(resolved, role, service.program)}"
    return ["python3", "-u", entry] if entry.endswith(".py") else [entry]


def _probe(service: spec.Service) -> Object | None:
    first = next((port for port in service.ports if not endpoints.protocol(service, port)), None)
    if first is None:
        return None
    timing = {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 5}
    if service.ready:
        return {"httpGet": {"path": service.ready.path, "port": service.ready.port or first}, **timing}
    return {"tcpSocket": {"port": first}, **timing}


def _rolling_update(stack: ResolvedStack, service: spec.Service) -> Object:
    """Start the new pod first, unless it would wait for the GPU or the disk that the old one holds."""
    volumes = (stack.specs[name].spec for name in service.volume_names)
    if service.gpus or any(isinstance(volume, spec.Volume) and not volume.shared for volume in volumes):
        return {"maxSurge": 0, "maxUnavailable": 1}
    return {"maxSurge": "25%", "maxUnavailable": 0}
