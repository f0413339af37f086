"""Each service of an App is a Deployment, with a Service if it has ports."""

from mlyard import spec
from mlyard.render import pods
from mlyard.render.metadata import Owner, present, secret_versions
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

# With no port to probe, staying up this long is the only sign that a container has started.
_SECONDS_WITHOUT_A_CRASH = 5


def objects(stack: ResolvedStack, resolved: ResolvedSpec, part: str, role: Role) -> list[Object]:
    service, owner, name = role.container, Owner(stack, resolved), f"{resolved.spec.name}-{part}"
    assert isinstance(service, spec.Service)
    selector = {resources.NAME: resolved.spec.name, resources.SERVICE: part}
    metadata = present(labels=owner.labels | selector, annotations=secret_versions(stack, service.secrets))
    additions = {"metadata": metadata, "spec": {"containers": [main_container(service)]}}
    deployment = present(
        replicas=service.replicas,
        selector={"matchLabels": selector},
        strategy={"type": "RollingUpdate", "rollingUpdate": _rolling_update(stack, service)},
        minReadySeconds=None if service.ports else _SECONDS_WITHOUT_A_CRASH,
        template=pods.template(stack, resolved, role, additions),
    )
    # By this label the controller keeps a server's GPUs out of the queue's quota.
    held = {resources.POOL: gpus.pool} if (gpus := pods.gpus_of(stack, role)) else {}
    made = [owner.make("apps/v1", "Deployment", name, labels=selector | held, spec=deployment)]
    if service.ports:
        ports = [{"name": port, "port": number, "targetPort": port} for port, number in service.ports.items()]
        made.append(owner.make("v1", "Service", name, labels=selector, spec={"selector": selector, "ports": ports}))
    return made


def main_container(service: spec.Service) -> Object:
    return present(
        name=resources.MAIN_CONTAINER,
        command=[pods.argument(each) for each in service.command],
        ports=[{"name": port, "containerPort": number} for port, number in service.ports.items()],
        readinessProbe=_probe(service),
    )


def _probe(service: spec.Service) -> Object | None:
    if not service.ports:
        return None
    first = next(iter(service.ports))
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
