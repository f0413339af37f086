"""Render Karpenter's objects for a pool on EKS."""

import math

from mlyard.api import Object, resources
from mlyard.kinds.node_pool import instance_types
from mlyard.kinds.node_pool.spec import Karpenter, NodePool
from mlyard.model.values import size_in_bytes
from mlyard.pods.metadata import Owner, compact
from mlyard.resolved import Stack


def objects(stack: Stack, owner: Owner, pool: NodePool, record: Object) -> list[Object]:
    if (settings := pool.nodes.karpenter) is None:
        return []
    name = pool.selector[resources.KARPENTER_POOL]
    wanted = {
        "karpenter.sh/capacity-type": ["spot" if settings.spot else "on-demand"],
        "kubernetes.io/arch": [stack.settings.images.platform.split("/")[1]],
        "node.kubernetes.io/instance-type": list(pool.instance_types),
    }
    requirements = [{"key": key, "operator": "In", "values": values} for key, values in wanted.items() if values]
    if not pool.gpu:
        requirements.append({"key": "karpenter.k8s.aws/instance-gpu-count", "operator": "DoesNotExist"})
    node = compact(
        nodeClassRef={"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": settings.node_class or name},
        requirements=requirements,
        taints=record.get("taints"),
        # By default a node is drained after 30 days, whatever runs on it.
        expireAfter="Never",
    )
    # Only empty nodes go: none is replaced to pack pods closer, or because the pool or its image has changed.
    budgets = [{"nodes": "100%", "reasons": ["Empty"]}, {"nodes": "0", "reasons": ["Drifted", "Underutilized"]}]
    body = {
        "template": {"metadata": {"labels": record["labels"]}, "spec": node},
        "limits": _limits(pool, settings.max),
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "5m", "budgets": budgets},
    }
    made = [owner.make("karpenter.sh/v1", "NodePool", name, cluster_wide=True, spec=body)]
    if not settings.node_class:
        body = _node_class(settings)
        made.append(owner.make("karpenter.k8s.aws/v1", "EC2NodeClass", name, cluster_wide=True, spec=body))
    return made


def _limits(pool: NodePool, nodes: int) -> dict[str, str]:
    per_node = {"nodes": 1} | pool.offers
    # While it plans a burst, Karpenter counts no nodes, and whole GPUs where a running node counts with its slices.
    # CPUs count the same in both.
    sizes = [instance_types.cpus(name) for name in pool.instance_types]
    if pool.is_shared and sizes and all(sizes):
        per_node["cpu"] = max(filter(None, sizes))
    return {key: str(count * nodes) for key, count in per_node.items()}


def _node_class(settings: Karpenter) -> Object:
    discovered = [{"tags": {"karpenter.sh/discovery": settings.cluster}}]
    gibibytes = math.ceil(size_in_bytes(settings.disk) / 2**30)
    disk = {"volumeSize": f"{gibibytes}Gi", "volumeType": "gp3", "encrypted": True}
    return {
        "amiSelectorTerms": [{"alias": settings.ami}],
        "role": settings.role or f"KarpenterNodeRole-{settings.cluster}",
        "subnetSelectorTerms": discovered,
        "securityGroupSelectorTerms": discovered,
        "blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": disk}],
    }
