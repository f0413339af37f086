"""Configure NVIDIA's GPU Operator for the pools that use it."""

from mlyard.api import Object, resources
from mlyard.kinds.node_pool import placement, plugins
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.kinds.protocol import AddOn
from mlyard.model import Effect, Outcome
from mlyard.pods.metadata import fingerprint
from mlyard.resolved import ResolvedStack
from mlyard.text import as_yaml

_MIG_LAYOUT = "nvidia.com/mig.config"


def add_ons(stack: ResolvedStack) -> list[AddOn]:
    if not (pools := _pools_served(stack)):
        return []
    name = resources.GPU_OPERATOR
    return [AddOn(name, name, "v26.7.0", _values(pools), name, "https://helm.ngc.nvidia.com/nvidia")]


def effect(old: Object, new: Object) -> Outcome | None:
    layout = new["spec"]["labels"].get(_MIG_LAYOUT) if new["kind"] == "Pool" else None
    if layout and layout != old["spec"]["labels"].get(_MIG_LAYOUT, "all-disabled"):
        return Outcome(Effect.RESTARTS, "the GPU Operator slices its cards anew, which stops every GPU pod on it")
    return None


def node_labels(stack: ResolvedStack, pool: NodePool) -> dict[str, str]:
    """Return the labels that tell the operator which settings a node gets. Without any, it serves every GPU node."""
    if not (pool.gpu and (served := _pools_served(stack))):
        return {}
    if pool not in served:
        return {"nvidia.com/gpu.deploy.operands": "false"}
    slicing = {_MIG_LAYOUT: _mig_name(pool)} if pool.gpu.card.mig or pool.sharing.mig else {}
    return {"nvidia.com/device-plugin.config": _config_name(pool), **slicing}


def _pools_served(stack: ResolvedStack) -> list[NodePool]:
    cluster = stack.settings.cluster
    wanted = cluster.platform and cluster.gpus == "nvidia"
    return [pool for pool in placement.pools_of(stack).values() if wanted and pool.gpu and pool.plugin == "operator"]


def _config_name(pool: NodePool) -> str:
    """Name a configuration by its content, since the operator reads one only when a node's label changes."""
    return fingerprint({"config": plugins.config(pool)})


def _mig_name(pool: NodePool) -> str:
    return fingerprint(pool.sharing.mig) if pool.sharing.mig else "all-disabled"


def _values(pools: list[NodePool]) -> Object:
    layouts: Object = {"all-disabled": [{"devices": "all", "mig-enabled": False}]}
    for pool in pools:
        if pool.sharing.mig:
            layouts[_mig_name(pool)] = [{"devices": "all", "mig-enabled": True, "mig-devices": pool.sharing.mig}]
    configs = {_config_name(pool): plugins.config(pool) for pool in pools}
    tolerations = list({each["key"]: each for pool in pools for each in pool.tolerations}.values())
    driver = pools[0].gpu and pools[0].gpu.driver_version
    slices = {"config.yaml": as_yaml([{"version": "v1", "mig-configs": layouts}])}
    return {
        # A new driver then reaches a node only when its driver pod is deleted, and evicts no run by itself.
        "driver": {"upgradePolicy": {"autoUpgrade": False}} | ({"version": driver} if driver else {}),
        "devicePlugin": {"config": {"create": True, "name": "mlyard-device-plugin", "data": configs}},
        "migManager": {"config": {"create": True, "name": "mlyard-mig", "data": slices}},
        "daemonsets": {"tolerations": tolerations},
        "node-feature-discovery": {"worker": {"tolerations": tolerations}},
    }
