"""Declare a NodePool to Pulumi."""

import pulumi

from mlyard.api import resources
from mlyard.cluster.workloads import rollouts
from mlyard.infra.site import Site
from mlyard.infra.spec_component import SpecComponent
from mlyard.kinds.node_pool import spec


class NodePool(SpecComponent[spec.NodePool]):
    """Makes a Pool, the DaemonSet of its device plugin, and any objects that Karpenter needs.

    From the Pool, the controller labels and taints the nodes, and makes the queue.
    """

    MODEL = spec.NodePool
    node_selector: dict[str, str]
    gpus: int
    """How many the whole pool has."""

    def __init__(self, site: Site, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(site, name, opts)
        if self._children and not pulumi.runtime.is_dry_run():
            record = rollouts.Workload("Pool", resources.SYSTEM_NAMESPACE, name)
            before = site.nodes_marked
            marked: pulumi.Output[None] = self.applied.apply(lambda _: site.target.waiter.until_ready([record]))
            site.nodes_marked = marked.apply(lambda _: before)

    def _needs_the_controller(self) -> bool:
        return True

    def _set_outputs(self) -> dict[str, object]:
        self.node_selector = self.spec.selector
        self.gpus = self.spec.gpu.per_node * self.spec.nodes.size if self.spec.gpu else 0
        return {"nodeSelector": self.node_selector, "gpus": self.gpus}
