"""Configure NVIDIA's GPU Operator for the pools that use it."""

from collections.abc import Iterator

from mlyard.api import Object, resources
from mlyard.kinds.node_pool import placement, plugins
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.kinds.protocol import AddOn
from mlyard.model import Effect, Outcome, gpus
from mlyard.pods import templates
from mlyard.pods.metadata import fingerprint
from mlyard.problems import Problem
from mlyard.resolved import ResolvedStack
from mlyard.text import as_yaml

_MIG_LAYOUT = "nvidia.com/mig.config"


def add_ons(stack: ResolvedStack) -> list[AddOn]:
    if not (pools := _pools_served(stack)):
        return []
    name = resources.GPU_OPERATOR
    values = templates.patched(_values(pools), stack.settings.gpu_operator)
    return [AddOn(name, name, "v26.7.0", values, name, "https://helm.ngc.nvidia.com/nvidia")]


def annotations(stack: ResolvedStack, pool: NodePool) -> dict[str, str]:
    """Mark a pool with the stack's own values. `diff` compares objects, and would miss an edit of a Helm release."""
    if stack.settings.gpu_operator and pool in _pools_served(stack):
        return {f"{resources.GROUP}/operator-values": fingerprint(stack.settings.gpu_operator)}
    return {}


def installs_the_driver(stack: ResolvedStack) -> bool:
    return _own_driver_values(stack).get("enabled") is not False


def driver_fits_the_pools(stack: ResolvedStack) -> Iterator[Problem]:
    if not installs_the_driver(stack):
        return
    own = _own_driver_values(stack).get("version")
    for pool in _pools_served(stack):
        assert pool.gpu
        card, written = pool.gpu.card, pool.gpu.driver_version
        if own and str(own) != written:
            fault = f"is {written or 'not given'}, and mlyard:gpuOperator of stack {stack.name} installs {own}"
            message = f"{fault}; give the version only here, where it is checked against the card and CUDA"
        elif not written and card.is_before_turing:
            fault = f"the GPU Operator's default driver no longer drives a {card.name}"
            message = f"{fault}; give one of the {gpus.LAST_VOLTA_DRIVER} series, such as 580.65.06"
        else:
            continue
        yield stack.specs[pool.name].document.problem(("gpu", "driverVersion"), message, "warning")


def _own_driver_values(stack: ResolvedStack) -> Object:
    driver = stack.settings.gpu_operator.get("driver")
    return driver if isinstance(driver, dict) else {}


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
        # The chart's default, `single`, reaches the plugin as a variable, which beats each pool's own configuration.
        "mig": {"strategy": ""},
        "devicePlugin": {"config": {"create": True, "name": "mlyard-device-plugin", "data": configs}},
        "migManager": {"config": {"create": True, "name": "mlyard-mig", "data": slices}},
        "daemonsets": {"tolerations": tolerations},
        "node-feature-discovery": {"worker": {"tolerations": tolerations}},
    }
