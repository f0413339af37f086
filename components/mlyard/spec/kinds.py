"""What all kinds of spec share, and those that run nothing: pools and volumes."""

import dataclasses
from typing import Annotated, Any, Literal

import pydantic

from mlyard.spec import resources, values
from mlyard.spec.base import Model
from mlyard.spec.containers import Container, Resources
from mlyard.spec.pools import Gpu, Nodes, Sharing, WrittenTaint

# A pool's objects are named mlyard-pool-<name>, in at most 63.
_LONGEST_POOL_NAME = 51


@dataclasses.dataclass(frozen=True)
class Role:
    """A group of identical pods in a spec, and the path of the field that describes it."""

    path: tuple[str, ...]
    container: Container
    resources: Resources
    replicas: int
    elastic: int = 0
    """How many of the replicas join only when there is room."""

    @property
    def name(self) -> str:
        return self.path[-1]

    @property
    def essential(self) -> int:
        return self.replicas - self.elastic


class Spec(Model):
    kind: str
    api_version: Literal["mlyard/v1"] = "mlyard/v1"
    name: Annotated[values.Name, values.NOT_RESERVED]
    """Unique among all specs of a stack."""
    version: values.Text | None = None
    """Shown by `status`. Changing it restarts nothing."""
    description: values.Text | None = None
    team: values.Text | None = None
    """A job uses this team's quota, where its pool has one."""

    def as_written(self) -> dict[str, Any]:
        """Return it as plain data, with only the fields that were given, and those that say what it is first."""
        data = self.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        return {"apiVersion": self.api_version, "kind": self.kind, "name": self.name} | data

    @property
    def roles(self) -> list[Role]:
        return []

    @property
    def ends(self) -> bool:
        """Whether it runs once for each run ID."""
        return False


class NodePool(Spec):
    """A group of like nodes, with the device plugin that offers their GPUs."""

    kind: Literal["NodePool"] = "NodePool"
    name: Annotated[str, values.name_of_at_most(_LONGEST_POOL_NAME), values.NOT_RESERVED]
    gpu: Gpu | None = None
    """Leave out for a CPU pool."""
    nodes: Nodes
    sharing: Sharing = pydantic.Field(default_factory=Sharing)
    taints: tuple[WrittenTaint, ...] | None = None
    """Such as `team=ml:NoSchedule`. They keep other pods off. A GPU pool's default is `nvidia.com/gpu`."""
    plugin: Literal["mlyard", "operator", "cloud"] = "mlyard"
    """Who runs the device plugin: mlyard, NVIDIA's GPU Operator as an add-on, or the cloud."""
    runtime: values.Name | None = None
    """The containerd handler, usually `nvidia`, where it is not the nodes' default. mlyard makes its RuntimeClass."""
    preemption: bool = False
    """Let a job stop jobs of a lower priority, which go back in the queue."""
    teams: dict[values.Name, Annotated[int, pydantic.Field(ge=0)]] = pydantic.Field(default={})
    """The GPUs that each team's jobs can count on. What is idle is lent, and taken back."""

    @property
    def object_name(self) -> str:
        return f"mlyard-pool-{self.name}"

    @property
    def selector(self) -> dict[str, str]:
        """What pods select. An autoscaler knows a pool's own labels before it has any node, and not mlyard's."""
        if self.nodes.karpenter:
            return {resources.KARPENTER_POOL: self.object_name}
        return dict(self.nodes.selector) or {resources.POOL: self.name}

    @property
    def offers(self) -> dict[str, int]:
        """What each node advertises, by resource name."""
        if self.gpu is None:
            return {}
        per_card = {str(self.resource_for(profile)): count for profile, count in self.sharing.mig.items()}
        factor = self.gpu.per_node * (self.sharing.time_slicing or 1)
        return {name: count * factor for name, count in (per_card or {resources.GPU_RESOURCE: 1}).items()}

    def resource_for(self, profile: str | None) -> str | None:
        """Return the resource that a pod asks for, if the pool has it. A sole profile needs no naming."""
        layout = self.sharing.mig
        if not layout:
            return resources.GPU_RESOURCE if self.gpu and profile is None else None
        profile = profile or (next(iter(layout)) if len(layout) == 1 else None)
        if profile not in layout:
            return None
        return resources.GPU_RESOURCE if self.sharing.mig_strategy == "single" else resources.mig_resource(str(profile))

    @property
    def instance_types(self) -> tuple[str, ...]:
        written = self.nodes.karpenter.instance_types if self.nodes.karpenter else ()
        return written or (self.gpu.card.ec2.get(self.gpu.per_node, ()) if self.gpu else ())


class Nfs(Model):
    server: Annotated[str, values.matching(r"[\w.:\[\]-]+", "a host name or address")]
    path: Annotated[str, values.matching(r"/.*", "an exported path: start it with '/'")]


class Volume(Spec):
    """Storage that outlives pods."""

    kind: Literal["Volume"] = "Volume"
    nfs: Nfs | None = None
    """An export to mount as it is. mlyard never deletes or resizes it."""
    existing_claim: values.ObjectName | None = None
    """A claim that someone else keeps in the stack's namespace. mlyard never deletes or resizes it."""
    size: values.Size | None = pydantic.Field(default=None, validate_default=True)
    """Of the claim that mlyard makes."""
    shared: bool = True
    """Whether pods on several nodes may mount it at once."""
    protect: bool = True
    """Refuse any change that would delete the data. Deploy `false` first to allow one."""
    storage_class: values.ObjectName | None = None
    """Defaults to the stack's `sharedStorageClass` if shared, else to the cluster's default class."""

    @pydantic.field_validator("existing_claim", "size", "storage_class")
    @classmethod
    def _one_source(cls, value: str | None, info: pydantic.ValidationInfo) -> str | None:
        elsewhere = [key for key in ("nfs", "existing_claim") if info.data.get(key)]
        if elsewhere and value and info.field_name != "size":
            raise ValueError(f"the volume already has {'nfs' if 'nfs' in elsewhere else 'existingClaim'}; keep one")
        if not (value or elsewhere) and info.field_name == "size" and {"nfs", "existing_claim"} <= info.data.keys():
            raise ValueError("is required; add it")
        return value

    @property
    def is_ours(self) -> bool:
        return not (self.nfs or self.existing_claim)
