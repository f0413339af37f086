"""Define the `mlyard:` keys of a stack file, which hold what differs between environments."""

from typing import Annotated, Any, Literal, Self

import pydantic

from mlyard.model import values
from mlyard.model.base import Model
from mlyard.model.ci import Ci
from mlyard.model.containers import SecretName, SecretRef, as_kubectl_reads
from mlyard.model.pools import Pool
from mlyard.model.source import Source

LOCAL_STACK = "local"
SANDBOX_CONTEXT = "mlyard-sandbox"
SANDBOX_SHARED_CLASS = "shared"

OwnName = Annotated[values.Name, values.NOT_RESERVED]
_WithDigest = Annotated[values.ImageReference, values.matching(r".*@.*", "a reference with a digest")]
RegistryPath = Annotated[
    str,
    values.matching(r"[A-Za-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)*", "a registry host and path, such as example.com/team"),
]


class Cluster(Model):
    context: values.Text | None = None
    """The kube context. mlyard never falls back to the current one."""
    sandbox: bool = False
    """Run on the sandbox. The default for the stack `local` when it names no context."""
    namespace: values.Name | None = None
    """Defaults to `mlyard-<stack>`."""
    platform: bool = True
    """Whether this stack owns the cluster's add-ons, controller and pools. One stack on each cluster does."""
    existing: tuple[Literal["jobset", "kueue", "keda"], ...] = ()
    """The add-ons that the cluster already has. The platform uses those, and installs the others."""
    install: tuple[Literal["keda"], ...] = ()
    """Add-ons to install for the cluster's other stacks, although no spec of this one needs them."""
    gpus: Literal["nvidia", "simulated", "none"] = "nvidia"
    """Whose device plugin the pools run; on the sandbox, the default is `simulated`. With `none`, pools and Kueue are
    left out, and workloads run without GPUs."""
    runtime_class: values.ObjectName | None = None
    """An existing RuntimeClass for GPU pods, where NVIDIA's runtime is not the nodes' default."""
    shared_storage_class: values.ObjectName | None = None
    """A storage class that several nodes can mount at once."""
    single_node: bool = False
    """All pods share one node, so shared volumes need no shared storage."""
    domain: values.ObjectName = "cluster.local"
    """The cluster's DNS domain, under which an app's instances find each other."""
    egress: bool = True
    """Whether the sandbox's pods reach what the machine reaches, but for its loopback and link-local addresses."""

    @pydantic.model_validator(mode="after")
    def _names_one_cluster(self) -> Self:
        if self.sandbox and self.context:
            raise ValueError("has both a context and `sandbox: true`; keep one")
        if not self.sandbox and not self.context:
            raise ValueError("needs `context: NAME`, one of those that `kubectl config get-contexts` lists")
        return self

    @pydantic.model_validator(mode="after")
    def _can_turn_egress_off(self) -> Self:
        if not self.egress and not self.sandbox:
            raise ValueError("`egress: false` holds only on the sandbox; remove it, and use a NetworkPolicy")
        if not self.egress and not self.platform:
            raise ValueError("`egress: false` holds for the whole sandbox; move it to the stack with `platform: true`")
        return self


class Registry(Model):
    """With `url`, a registry elsewhere. Without, one that the stack runs in its namespace."""

    url: RegistryPath | None = None
    """Where built images go, such as `ghcr.io/team`."""
    username: values.Text | None = None
    """With `password`, makes a pull secret. Leave both out where nodes and builders have ambient credentials."""
    password: SecretRef | None = None
    host: values.ObjectName | None = None
    """Serve the in-cluster registry through an Ingress at this host. Without one, nodes pull from a node port."""
    tls_secret: values.ObjectName | None = None
    """The Secret with the host's certificate."""
    ingress_class: values.ObjectName | None = None
    node_port: values.Port = 30500
    size: values.Size = "50Gi"
    storage_class: values.ObjectName | None = None
    protect: bool = True
    """Refuse any change that would delete the stored images."""

    @pydantic.model_validator(mode="after")
    def _one_place(self) -> Self:
        external = self.model_fields_set & {"url", "username", "password"}
        if external and external != self.model_fields_set:
            raise ValueError("url, username and password describe an external registry; remove them or the other keys")
        if external not in (set(), {"url"}, {"url", "username", "password"}):
            raise ValueError("an external registry needs url, and either both of username and password or neither")
        if (self.tls_secret or self.ingress_class) and not self.host:
            raise ValueError("tlsSecret and ingressClass need a host")
        return self

    @property
    def address(self) -> str:
        """What the references of built images start with."""
        return self.url or self.host or f"localhost:{self.node_port}"


class Images(Model):
    builder: Literal["pulumi", "docker", "none"] = "docker"
    """The docker command line, `pulumi_docker.Image`, or nothing because images are built elsewhere."""
    platform: Annotated[str, values.matching(r"linux/\w+(/v\d)?", "a platform, such as linux/arm64")] = "linux/amd64"
    network: values.Text | None = None
    """The Docker network for `RUN` steps."""
    controller: values.ImageReference | None = None
    """A ready image for the controller, in place of building one."""
    serving: values.ImageReference | None = None
    """A ready image for model servers' gateways and downloads, in place of building one."""
    replace: dict[str, str] = pydantic.Field(default={})
    """Public references, each with the one to use instead. A key that ends in `/` replaces a prefix."""
    mirror: RegistryPath | None = None
    """A registry that `up` copies public images into, for nodes that cannot reach the internet."""


class Secret(Model):
    secure: str | None = None
    """Written by `mlyard secret set NAME`."""
    existing: values.ObjectName | None = None
    """A Secret that someone else keeps in the stack's namespace."""
    key: Annotated[str, values.matching(r"[\w.-]+", "a key of a Secret")] = "value"
    """The key in that Secret."""

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.secure) == bool(self.existing):
            raise ValueError("set it with `mlyard secret set NAME`, or write `{existing: NAME, key: KEY}`")
        return self


def _encrypted(value: Any) -> Any:
    if not isinstance(value, dict | Secret):
        raise ValueError("is not encrypted; set it with `mlyard secret set NAME`")
    return value


class ServiceAccount(Model):
    annotations: dict[values.LabelKey, values.Text] = pydantic.Field(default={})
    """Such as `eks.amazonaws.com/role-arn`."""
    existing: values.ObjectName | None = None
    """A ServiceAccount that someone else keeps in the stack's namespace."""


class Pin(Model):
    ref: Annotated[values.Text, values.matching(r"\w[\w./+@-]*", "a Git tag or commit")]
    """The tag or commit that the spec, its program files and its build contexts are taken from."""
    promoted_from: values.Name | None = None
    """Written by `promote`: the stack whose registry has the built images."""
    images: dict[str, _WithDigest] = pydantic.Field(default={})
    """Written by `promote`: the exact image of each service, or of each role of a job."""
    fields: dict[Annotated[str, values.matching("model", "`model`")], Any] = pydantic.Field(default={})
    """Written by `promote`: the model that was served, in place of the spec's."""


class Prices(Model):
    currency: Annotated[str, values.matching(r"[A-Z]{3}", "a currency code, such as EUR")] = "USD"
    gpus: dict[str, Annotated[float, pydantic.Field(ge=0, le=1e9)]] = pydantic.Field(default={})
    """The price of one GPU for an hour, by pool name or by GPU model. Experiments count 1 for any other."""
    cpu: Annotated[float, pydantic.Field(ge=0, le=1e9)] = 0.04
    """Of one CPU for an hour. Only experiments use it."""
    memory: Annotated[float, pydantic.Field(ge=0, le=1e9)] = 0.005
    """Of 1Gi for an hour. Only experiments use it."""

    def of_pool(self, pool: Pool) -> float | None:
        by_model = {name.lower(): price for name, price in self.gpus.items()}
        return self.gpus.get(pool.name, by_model.get(pool.gpu.model.lower())) if pool.gpu else None


class Notify(Model):
    url: Annotated[str, values.matching(r"https?://\S+", "an http or https URL")] | None = None
    secret: SecretName | None = None
    """In place of `url`: a secret that Pulumi holds, with the URL as its value."""

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.url) == bool(self.secret):
            raise ValueError("give either `url: URL` or `secret: NAME`")
        return self


class Exposure(Model):
    host: values.ObjectName
    tls_secret: values.ObjectName | None = None
    """The Secret with the host's certificate."""
    ingress_class: values.ObjectName | None = None


class StackSettings(Model):
    cluster: Cluster
    """Where the stack runs."""
    registry: Registry = pydantic.Field(default_factory=Registry)
    """Where built images are kept."""
    images: Images = pydantic.Field(default_factory=Images)
    """How images are built, and what stands in for public ones."""
    include: tuple[str, ...] = pydantic.Field(default=("*",), min_length=1)
    """Spec names, files or folders, with `*` for anything. `!` excludes; the last match wins."""
    overrides: dict[str, dict[str, Any]] = pydantic.Field(default={})
    """Spec names, each with fields to merge over the spec. `null` removes one."""
    options: dict[str, dict[str, Any]] = pydantic.Field(default={})
    """Generators' folders and shop apps, each with values for the options that `mlyard catalog` lists."""
    expose: dict[str, Exposure] = pydantic.Field(default={})
    """`APP`, `APP/SERVICE` or `APP/SERVICE/PORT`, each with the host at which an Ingress serves it."""
    host_paths: tuple[values.HostPath, ...] = ()
    """Folders of the nodes that specs may mount, with all that is in them."""
    pins: dict[str, Annotated[Pin, values.short_for("ref", Pin | str)]] = pydantic.Field(default={})
    """Spec names, each with the Git tag or commit that this stack takes it from."""
    secrets: dict[OwnName, Annotated[Secret, pydantic.BeforeValidator(_encrypted)]] = pydantic.Field(default={})
    """Secrets that specs may use."""
    service_accounts: dict[OwnName, ServiceAccount] = pydantic.Field(default={})
    """Identities that specs may use."""
    prices: Prices = pydantic.Field(default_factory=Prices)
    """With these, `diff` says what a change costs for each hour."""
    notify: Annotated[Notify | None, values.short_for("url", Notify | str | None)] = None
    """A webhook that hears of each failed run."""
    organization: Annotated[str, values.matching(r"[\w.-]+", "the name of a Pulumi Cloud organization")] | None = None
    """The Pulumi Cloud organization that holds the state. Without it, each person may get a state of their own."""
    ci: Ci | None = None
    """With this, the workflows preview, deploy and check the stack."""
    source: Annotated[Source | None, values.short_for("git", Source | str | None)] = None
    """With this, the stack follows a Git branch from inside its cluster."""
    gpu_operator: Annotated[dict[str, Any], pydantic.AfterValidator(as_kubectl_reads)] = pydantic.Field(default={})
    """Helm values for NVIDIA's GPU Operator, merged over mlyard's, such as `{driver: {enabled: false}}`."""

    @property
    def backend(self) -> str | None:
        """The Pulumi backend that a reconciler is told to use."""
        return (self.source.state if self.source else None) or (self.ci.state if self.ci else None)

    @property
    def secrets_of_the_reconciler(self) -> set[str]:
        """These never reach the stack's namespace, where anyone who may run a pod could read them."""
        return set(self.source.secret_variables.values()) if self.source else set()

    @pydantic.field_validator("notify")
    @classmethod
    def _is_held_by_pulumi(cls, notify: Notify | None, info: pydantic.ValidationInfo) -> Notify | None:
        secret = info.data.get("secrets", {}).get(notify and notify.secret)
        if secret and secret.existing:
            fix = "set this one with `mlyard secret set NAME`"
            raise ValueError(f"the controller may read no existing Secret; {fix}")
        return notify
