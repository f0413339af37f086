"""A NodePool is a record of itself, a label on each node that it names, and a device plugin."""

import json

from mlyard import spec
from mlyard.render import images, pods
from mlyard.render.metadata import Owner, present
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources
from mlyard.spec.images import NVIDIA_DEVICE_PLUGIN
from mlyard.spec.resources import Object

_PLUGIN_FOLDER = "/var/lib/kubelet/device-plugins"


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    pool = stack.pools.get(resolved.spec.name)
    if pool is None or not stack.settings.cluster.platform:
        return []
    owner = Owner(stack, resolved, resources.SYSTEM_NAMESPACE)
    name = f"mlyard-pool-{pool.name}"
    record = {
        "selector": pods.node_selector(pool),
        "nodes": pool.nodes.size,
        "gpu": pool.gpu and pool.gpu.model_dump(by_alias=True),
        "simulated": stack.settings.cluster.gpus == "simulated",
    }
    made = [owner.make("v1", "ConfigMap", name, data={"pool.json": json.dumps(record, sort_keys=True)})]
    # These are patches: each lists only the labels that the pool adds to someone else's Node.
    labels = owner.labels | {resources.POOL: pool.name}
    made += [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": n, "labels": labels}} for n in pool.nodes.names]
    if pool.gpu:
        selector = {resources.NAME: pool.name}
        template = {"metadata": {"labels": owner.labels}, "spec": _plugin_pod(stack, pool, pool.gpu.per_node)}
        made.append(
            owner.make("apps/v1", "DaemonSet", name, spec={"selector": {"matchLabels": selector}, "template": template})
        )
    return made


def _plugin_pod(stack: ResolvedStack, pool: spec.NodePool, gpus: int) -> Object:
    cluster = stack.settings.cluster
    plugin = _simulated_plugin(stack, gpus) if cluster.gpus == "simulated" else _nvidia_plugin(stack)
    plugin |= {
        "securityContext": pods.LOCKED_DOWN | {"runAsUser": 0},
        "volumeMounts": [{"name": "device-plugins", "mountPath": _PLUGIN_FOLDER}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    return present(
        containers=[plugin],
        volumes=[{"name": "device-plugins", "hostPath": {"path": _PLUGIN_FOLDER}}],
        nodeSelector=pods.node_selector(pool),
        tolerations=[pods.GPU_TOLERATION],
        priorityClassName="system-node-critical",
        runtimeClassName=cluster.runtime_class,
        imagePullSecrets=images.pull_secrets(stack, plugin["image"]),
        automountServiceAccountToken=False,
    )


def _nvidia_plugin(stack: ResolvedStack) -> Object:
    variables = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    return {
        "name": "nvidia-device-plugin",
        "image": images.pulled(stack, NVIDIA_DEVICE_PLUGIN),
        "env": [pods.variable(name, value) for name, value in variables.items()],
    }


def _simulated_plugin(stack: ResolvedStack, gpus: int) -> Object:
    return {
        "name": "simulated-device-plugin",
        "image": images.controller(stack),
        "command": ["python", "-m", "mlyard.sandbox.device_plugin"],
        "args": ["$(NODE_NAME)", str(gpus)],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "startupProbe": {
            "exec": {"command": ["test", "-e", "/tmp/registered"]},
            "periodSeconds": 1,
            "failureThreshold": 300,
        },
    }
