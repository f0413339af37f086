"""An App: a group of containers that keep running, or that end with one of them."""

import collections
from typing import Annotated, Literal, Self

import pydantic

from mlyard.spec import jobs, values
from mlyard.spec.base import Model, added_field
from mlyard.spec.code import Module, PathInTheCode
from mlyard.spec.containers import Container, Resources
from mlyard.spec.kinds import Role

WORKSPACE, WORKSPACE_PATH = "workspace", "/mnt/workspace"
ADDRESS = "{address}"

_MOST_REPLICAS = 10_000
# Each instance has a pod template of its own, and a batch app's must all fit in one object.
_MOST_INSTANCES = 256
# An app's objects are named <app>-<service>, in at most 63.
_LONGEST_APP_NAME = 61
_ONLY_FOR_BATCHES = ("after", "deadline", "rerun", "priority", "protect", "schedule")

PortName = Annotated[
    str, values.name_of_at_most(15), values.matching(r"(?!.*--).*", "a port name: it may not have '--' in it")
]


class Ready(Model):
    path: Annotated[str, values.matching(r"/\S*", "a URL path: start it with '/'")]
    """The path that answers an HTTP GET with 2xx or 3xx once the server is ready."""
    port: str | None = None
    """A name under `ports`. Defaults to the first."""


def _cpu_or_unlimited(text: str) -> str:
    return text if text == "unlimited" else values.canonical_cpu(text)


class Endpoint(Model):
    title: values.Text | None = None
    """What `status` calls it."""
    url: Annotated[str, values.matching(r"(?=.*\{address\})[^\x00-\x1f]+", "a URL with {address} in it")] = (
        f"http://{ADDRESS}"
    )
    """What `open` prints, with `{address}` for the host and port."""
    protocol: Literal["tcp", "udp"] = "tcp"
    token: values.VariableName | None = None
    """A variable that gets the app's generated token, which `open` adds to the URL."""
    default: bool = False
    """Whether `open` chooses it when given only the app."""


class Service(Container, Resources):
    command: tuple[values.Text, ...] = ()
    """Replaces the image's entrypoint."""
    program: PathInTheCode | None = added_field()
    """In place of `command`: a file or subfolder of `code`, or else of the spec's folder with what it imports."""
    module: Module | None = added_field()
    """In place of `command`: a module to run with `python -m`."""
    replicas: int = pydantic.Field(default=1, ge=0, le=_MOST_REPLICAS)
    ports: dict[PortName, values.Port] = pydantic.Field(default={})
    """Named ports, reachable in the cluster at `<app>-<service>` and from outside with `mlyard open`."""
    ready: Ready | None = None
    """Without it, a server is ready once its first port accepts connections, and an instance once it runs."""
    endpoints: dict[str, Endpoint] = pydantic.Field(default={})
    """Names under `ports`, each with how people reach it."""
    max_cpu: Annotated[values.Text, pydantic.AfterValidator(_cpu_or_unlimited)] | None = None
    """The limit, where it is above `cpu`; or `unlimited`."""
    max_memory: values.Size | None = None
    """The limit, where it is above `memory`."""
    shared_memory: values.Size | None = None
    """The size of /dev/shm."""
    work_dir: Annotated[str, values.matching(r"/.*", "an absolute path")] | None = None
    start_order: int = pydantic.Field(default=0, ge=-1_000_000, le=1_000_000)
    """Its instances start once the essential ones of every lower order have."""
    essential: int | None = pydantic.Field(default=None, ge=0)
    """How many of the replicas the app needs. The others join when there is room. Defaults to all."""

    @pydantic.model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        jobs.check_one_start(self.program, self.module, bool(self.command))
        return self

    @pydantic.field_validator("endpoints")
    @classmethod
    def _endpoints_are_ports(cls, endpoints: dict[str, Endpoint], info: pydantic.ValidationInfo) -> dict[str, Endpoint]:
        if unknown := [name for name in endpoints if name not in info.data.get("ports", endpoints)]:
            raise ValueError(f"there is no port named {unknown[0]!r}; add it to `ports`")
        return endpoints

    @pydantic.field_validator("max_cpu", "max_memory")
    @classmethod
    def _limit_is_no_lower(cls, limit: str | None, info: pydantic.ValidationInfo) -> str | None:
        field = str(info.field_name).removeprefix("max_")
        amount, reserved = values.cpus if field == "cpu" else values.size_in_bytes, info.data.get(field)
        if limit and reserved and limit != "unlimited" and amount(limit) < amount(reserved):
            raise ValueError(f"is {limit}, below the {reserved} of `{field}`; raise it")
        return limit

    @pydantic.field_validator("essential")
    @classmethod
    def _no_more_than_replicas(cls, essential: int | None, info: pydantic.ValidationInfo) -> int | None:
        if essential and essential > (replicas := info.data.get("replicas", essential)) > 0:
            raise ValueError(f"is {essential}, and the service has {replicas} replicas; lower it, or raise those")
        return essential

    @pydantic.field_validator("ports")
    @classmethod
    def _ports_differ(cls, ports: dict[str, int]) -> dict[str, int]:
        if len(set(ports.values())) < len(ports):
            raise ValueError("two names share a port number; keep one of them")
        return ports

    @pydantic.field_validator("ready")
    @classmethod
    def _ready_has_a_port(cls, ready: Ready | None, info: pydantic.ValidationInfo) -> Ready | None:
        ports = info.data.get("ports")
        if ready and ports == {}:
            raise ValueError("needs a port to ask; add one, such as `ports: {http: 8080}`")
        if ready and ports and ready.port not in (None, *ports):
            raise ValueError(f"there is no port named {ready.port!r}; choose from {', '.join(ports)}")
        return ready


def _fits_after_app_name(service: str, info: pydantic.ValidationInfo) -> str:
    derived = f"{(info.data or {}).get('name', '')}-{service}"
    if len(derived) > 63:
        raise ValueError(f"its objects would be named {derived!r}; shorten the app or service by {len(derived) - 63}")
    return service


class App(jobs.Repeatable):
    """Notebooks, model servers: any group of containers. With `endsWith`, it is a batch run."""

    kind: Literal["App"] = "App"
    name: Annotated[str, values.name_of_at_most(_LONGEST_APP_NAME), values.NOT_RESERVED]
    instances: bool = False
    """Give each replica a host name, such as `worker0`. `endsWith`, `startOrder` and `essential` imply it."""
    workspace: bool = False
    """Mount the Volume `workspace` at /mnt/workspace in every service. If no spec has that name, it is made."""
    any_pool: bool = False
    """Where several pools fit a service with GPUs and it names none, take the largest."""
    services: dict[Annotated[values.Name, pydantic.AfterValidator(_fits_after_app_name)], Service] = pydantic.Field(
        min_length=1
    )
    ends_with: Annotated[tuple[str, ...], values.ONE_OR_SEVERAL] = ()
    """A service. When one of its essential instances exits, all others are stopped, and the run has that outcome."""

    @pydantic.field_validator("workspace")
    @classmethod
    def _workspace_is_a_volume(cls, wanted: bool, info: pydantic.ValidationInfo) -> bool:
        if wanted and info.context is not None:
            info.context.check("Volume", WORKSPACE)
        return wanted

    @pydantic.field_validator("ends_with")
    @classmethod
    def _ends_with_a_service(cls, names: tuple[str, ...], info: pydantic.ValidationInfo) -> tuple[str, ...]:
        services = info.data.get("services", {})
        for name in names if services else ():
            if name not in services:
                raise ValueError(f"there is no service {name!r}; choose from {', '.join(services)}")
            if 0 in (services[name].replicas, services[name].essential):
                raise ValueError(f"{name} has no essential instance, so the app would never end; give it one")
        if names and len(info.data.get("name", "")) > jobs.LONGEST_NAME:
            raise ValueError(f"a batch app's name may have {jobs.LONGEST_NAME} characters; shorten it")
        return names

    @pydantic.model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if not self.ends and (given := [field for field in _ONLY_FOR_BATCHES if getattr(self, field)]):
            raise ValueError(f"`{given[0]}` is for an app that ends; add `endsWith`, or remove it")
        if not self.has_instances:
            return self
        if (count := sum(each.replicas for each in self.services.values())) > _MOST_INSTANCES:
            raise ValueError(f"has {count} instances, and may have {_MOST_INSTANCES}; ask for fewer")
        hosts = collections.Counter(f"{role.name}{index}" for role in self.roles for index in range(role.replicas))
        for host, times in hosts.items():
            if times > 1 or len(f"{self.name}-{host}") > 63:
                fault = "two instances would be named" if times > 1 else "with the app's name, there is no room for"
                raise ValueError(f"{fault} {host}; rename a service")
        return self

    @property
    def ends(self) -> bool:
        return bool(self.ends_with)

    @property
    def has_instances(self) -> bool:
        is_ordered = any(each.start_order or each.essential is not None for each in self.services.values())
        return self.instances or self.ends or is_ordered

    @property
    def has_token(self) -> bool:
        return any(endpoint.token for each in self.services.values() for endpoint in each.endpoints.values())

    @property
    def roles(self) -> list[Role]:
        return [self._role(name, each) for name, each in self.services.items()]

    def _role(self, name: str, service: Service) -> Role:
        if self.workspace:
            service = service.model_copy(update={"volumes": {WORKSPACE_PATH: WORKSPACE} | service.volumes})
        elastic = 0 if service.essential is None else max(service.replicas - service.essential, 0)
        return Role(("services", name), service, service, service.replicas, elastic)
