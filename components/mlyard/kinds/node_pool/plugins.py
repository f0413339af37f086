"""Render a pool's device plugin: NVIDIA's own, or the simulated one that stands in for any."""

import json

from mlyard.api import Object, resources
from mlyard.kinds.node_pool import placement
from mlyard.kinds.node_pool.spec import NodePool
from mlyard.model.images import NVIDIA_DEVICE_PLUGIN
from mlyard.pods import images, templates
from mlyard.pods.metadata import Owner, compact, fingerprint
from mlyard.resolved import ResolvedStack
from mlyard.text import as_yaml

_SOCKETS = "/var/lib/kubelet/device-plugins"
_CONFIG = "config.yaml"


def config(pool: NodePool) -> str:
    """Return the plugin's configuration file."""
    sharing = pool.sharing
    content: Object = {"version": "v1", "flags": {"migStrategy": sharing.mig_strategy if sharing.mig else "none"}}
    if sharing.time_slicing:
        shared = [{"name": name, "replicas": sharing.time_slicing} for name in pool.offers]
        content["sharing"] = {"timeSlicing": {"resources": shared}}
    return as_yaml([content])


def helper_images(stack: ResolvedStack) -> list[str]:
    has_plugins = any(pool.gpu and pool.plugin == "mlyard" for pool in placement.pools_of(stack).values())
    cluster = stack.settings.cluster
    return [NVIDIA_DEVICE_PLUGIN] if has_plugins and cluster.platform and cluster.gpus == "nvidia" else []


def objects(stack: ResolvedStack, owner: Owner, pool: NodePool) -> list[Object]:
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
    plugin["env"].append(templates.variable("CONFIG_FILE", f"/config/{_CONFIG}"))
    mounts = [{"name": "sockets", "mountPath": _SOCKETS}, {"name": "config", "mountPath": "/config"}]
    plugin |= {"volumeMounts": mounts, "terminationMessagePolicy": "FallbackToLogsOnError"}
    pod = compact(
        containers=[plugin],
        volumes=[{"name": "sockets", "hostPath": {"path": _SOCKETS}}, {"name": "config", "configMap": {"name": name}}],
        nodeSelector=pool.selector,
        # Whoever taints a node, and with whatever, its GPUs stay on offer.
        tolerations=[{"operator": "Exists"}],
        priorityClassName="system-node-critical",
        runtimeClassName=name if pool.runtime else stack.settings.cluster.runtime_class,
        imagePullSecrets=images.pull_secrets(stack, plugin["image"]),
        automountServiceAccountToken=False,
    )
    # The plugin reads its configuration, and finds the slices, only when it starts.
    settings = {f"{resources.GROUP}/config": fingerprint({"config": config(pool), "mig": pool.sharing.mig})}
    template = {"metadata": {"labels": owner.labels, "annotations": settings}, "spec": pod}
    body = {"selector": {"matchLabels": {resources.NAME: pool.name}}, "template": template}
    made.append(owner.make("v1", "ConfigMap", name, data={_CONFIG: config(pool)}))
    return [*made, owner.make("apps/v1", "DaemonSet", name, spec=body)]


def _nvidia(stack: ResolvedStack, pool: NodePool) -> Object:
    variables = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    security: Object = templates.LOCKED_DOWN | {"runAsUser": 0}
    if pool.sharing.mig:
        variables["NVIDIA_MIG_MONITOR_DEVICES"] = "all"
        # Container toolkit 1.18 to 1.20.0 ignores that variable, and only a privileged container then sees the slices.
        # https://github.com/NVIDIA/nvidia-container-toolkit/issues/1740
        security = {"privileged": True, "runAsUser": 0}
    return {
        "name": "nvidia-device-plugin",
        "image": images.pulled(stack, NVIDIA_DEVICE_PLUGIN),
        "env": [templates.variable(name, value) for name, value in variables.items()],
        "securityContext": security,
    }


def _simulated(stack: ResolvedStack, pool: NodePool, gpus: int) -> Object:
    return {
        "name": "simulated-device-plugin",
        "image": images.controller(stack),
        "command": ["python", "-m", "mlyard.sandbox.device_plugin"],
        "args": ["$(NODE_NAME)", str(gpus), json.dumps(pool.sharing.mig, sort_keys=True)],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "securityContext": templates.LOCKED_DOWN | {"runAsUser": 0},
        "startupProbe": {
            "exec": {"command": ["test", "-e", "/tmp/registered"]},
            "periodSeconds": 1,
            "failureThreshold": 300,
        },
    }
