"""Define the Pool: a set of nodes with the GPUs that they offer, and the rules of its queue."""

import pydantic

from mlyard.api.base import Part, Resource, Status
from mlyard.api.resources import Object


class PoolSpec(Part):
    """Chooses its nodes by `names` or by `selector`."""

    names: tuple[str, ...] = ()
    selector: dict[str, str] = pydantic.Field(default_factory=dict)
    nodes: int
    elastic: bool = False
    """Whether nodes are added on demand. `nodes` is then the most that it can have."""
    labels: dict[str, str] = pydantic.Field(default_factory=dict)
    taints: tuple[dict[str, str], ...] = ()
    gpu: Object | None = None
    offers: dict[str, int] = pydantic.Field(default_factory=dict)
    """How much of each GPU resource one node has."""
    teams: dict[str, int] = pydantic.Field(default_factory=dict)
    preemption: bool = False
    simulated: bool = False

    def selects(self, node: Object) -> bool:
        if node["metadata"]["name"] in self.names:
            return True
        return bool(self.selector) and self.selector.items() <= node["metadata"].get("labels", {}).items()


class PoolStatus(Status):
    observed_generation: int = 0
    for_jobs: dict[str, int] = pydantic.Field(default_factory=dict)
    """Its GPUs, less those of servers and of pods that are not mlyard's."""


class Pool(Resource):
    spec: PoolSpec
    status: PoolStatus

    def queue_name(self, team: str | None = None) -> str:
        """Return the name of the ClusterQueue, and of the LocalQueues, for a team's jobs."""
        return f"mlyard-{self.name}.{team}" if team in self.spec.teams else f"mlyard-{self.name}"
