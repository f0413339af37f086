"""A pool's device plugin: NVIDIA's own, the GPU Operator's, or the simulated one that stands in for any."""

import json

from mlyard import spec
from mlyard.render import images, pods, text
from mlyard.render.metadata import Owner, fingerprint, present
from mlyard.repo import ResolvedStack
from mlyard.spec import resources
from mlyard.spec.images import NVIDIA_DEVICE_PLUGIN
from mlyard.spec.resources import Object

_SOCKETS = "/var/lib/kubelet/device-plugins"
_CONFIG = "config.yaml"


def config(pool: spec.NodePool) -> str:
    """Return the plugin's configuration file."""
    sharing = pool.sharing
    content: Object = {"version": "v1", "flags": {"migStrategy": sharing.mig_strategy if sharing.mig else "none"}}
    if sharing.time_slicing:
        shared = [{"name": name, "replicas": sharing.time_slicing} for name in pool.offers]
        content["sharing"] = {"timeSlicing": {"resources": shared}}
    return text.as_yaml([content])


def of_the_operator(stack: ResolvedStack) -> list[spec.NodePool]:
    cluster = stack.settings.cluster
    wanted = cluster.platform and cluster.gpus == "nvidia"
    return [pool for pool in stack.pools.values() if wanted and pool.gpu and pool.plugin == "operator"]


def node_labels(stack: ResolvedStack, pool: spec.NodePool) -> dict[str, str]:
    """The operator serves every GPU node. Labels tell it which settings to use, or to keep off."""
    if not (pool.gpu and (served := of_the_operator(stack))):
        return {}
    if pool not in served:
        return {"nvidia.com/gpu.deploy.operands": "false"}
    slicing = {"nvidia.com/mig.config": mig_name(pool)} if pool.gpu.card.mig or pool.sharing.mig else {}
    return {"nvidia.com/device-plugin.config": config_name(pool), **slicing}


def config_name(pool: spec.NodePool) -> str:
    """The operator reads a configuration only when a node's label changes, so the name follows the content."""
    return fingerprint({"config": config(pool)})


def mig_name(pool: spec.NodePool) -> str:
    return fingerprint(pool.sharing.mig) if pool.sharing.mig else "all-disabled"


def objects(stack: ResolvedStack, owner: Owner, pool: spec.NodePool) -> list[Object]:
    is_simulated = stack.settings.cluster.gpus == "simulated"
    if pool.gpu is None:
        return []
    name, made = pool.object_name, []
    if pool.runtime:
        handler = "runc" if is_simulated else pool.runtime
        made.append(owner.make("node.k8s.io/v1", "RuntimeClass", name, cluster_wide=True, handler=handler))
    if pool.plugin != "mlyard" and not is_simulated:
        return made
    plugin = _simulated(stack, pool, pool.gpu.per_node) if is_simulated else _nvidia(stack, pool)
    plugin["env"].append(pods.variable("CONFIG_FILE", f"/config/{_CONFIG}"))
    plugin |= {
        "volumeMounts": [{"name": "sockets", "mountPath": _SOCKETS}, {"name": "config", "mountPath": "/config"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = present(
        containers=[plugin],
        volumes=[{"name": "sockets", "hostPath": {"path": _SOCKETS}}, {"name": "config", "configMap": {"name": name}}],
        nodeSelector=pool.selector,
        # Whoever taints a node, and with whatever, its GPUs stay on offer.
        tolerations=[{"operator": "Exists"}],
        priorityClassName="system-node-critical",
        runtimeClassName=pods.runtime_class(stack, pool),
        imagePullSecrets=images.pull_secrets(stack, plugin["image"]),
        automountServiceAccountToken=False,
    )
    # The plugin reads its configuration, and finds the slices, only when it starts.
    settings = {f"{resources.GROUP}/config": fingerprint({"config": config(pool), "mig": pool.sharing.mig})}
    template = {"metadata": {"labels": owner.labels, "annotations": settings}, "spec": pod}
    body = {"selector": {"matchLabels": {resources.NAME: pool.name}}, "template": template}
    return [
        *made,
        owner.make("v1", "ConfigMap", name, data={_CONFIG: config(pool)}),
        owner.make("apps/v1", "DaemonSet", name, spec=body),
    ]


def _nvidia(stack: ResolvedStack, pool: spec.NodePool) -> Object:
    variables = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    security: Object = pods.LOCKED_DOWN | {"runAsUser": 0}
    if pool.sharing.mig:
        variables["NVIDIA_MIG_MONITOR_DEVICES"] = "all"
        security = {"capabilities": {"add": ["SYS_ADMIN"]}, "runAsUser": 0}
    return {
        "name": "nvidia-device-plugin",
        "image": images.pulled(stack, NVIDIA_DEVICE_PLUGIN),
        "env": [pods.variable(name, value) for name, value in variables.items()],
        "securityContext": security,
    }


def _simulated(stack: ResolvedStack, pool: spec.NodePool, gpus: int) -> Object:
    return {
        "name": "simulated-device-plugin",
        "image": images.controller(stack),
        "command": ["python", "-m", "mlyard.sandbox.device_plugin"],
        "args": ["$(NODE_NAME)", str(gpus), json.dumps(pool.sharing.mig, sort_keys=True)],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": pods.LOCKED_DOWN | {"runAsUser": 0},
        "startupProbe": {
            "exec": {"command": ["test", "-e", "/tmp/registered"]},
            "periodSeconds": 1,
            "failureThreshold": 300,
        },
    }
