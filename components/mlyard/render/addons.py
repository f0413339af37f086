"""The Helm releases of the platform."""

from typing import NamedTuple

from mlyard import spec
from mlyard.render import images, plugins, pods, text
from mlyard.repo import ResolvedStack, Stack
from mlyard.spec import images as public
from mlyard.spec.resources import Object

OPERATOR = "gpu-operator"
NAMES = ("jobset", "kueue", OPERATOR)

# mlyard's controller writes the Workloads, so Kueue's webhooks need no say in anyone's Jobs or pods.
_KUEUE_CONFIG = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "health": {"healthProbeBindAddress": ":8081"},
    "metrics": {"bindAddress": ":8443"},
    "webhook": {"port": 9443},
    "leaderElection": {"leaderElect": True, "resourceName": "mlyard.kueue.x-k8s.io"},
    "integrations": {"frameworks": ["batch/job"]},
    "managedJobsNamespaceSelector": {"matchLabels": {"mlyard.dev/kueue-webhooks": "true"}},
    # A namespace's LimitRange would add these to a Workload, which no quota of a pool covers.
    "resources": {"excludeResourcePrefixes": ["cpu", "memory", "ephemeral-storage", "hugepages-"]},
}


class Release(NamedTuple):
    name: str
    chart: str
    """`oci://...`, a folder, or a chart's name in `repository`."""
    version: str
    values: Object
    deployment: str
    repository: str | None = None


def releases(stack: ResolvedStack) -> list[Release]:
    if not stack.settings.cluster.platform:
        return []
    # Each chart reserves half a CPU, which a one-node cluster cannot spare. The limits stay at 2.
    small = {"resources": {"requests": {"cpu": "50m"}}}
    image, secrets = _image(stack, public.JOBSET)
    values: Object = {"image": image | {"pullSecrets": secrets}, "controller": small}
    made = [Release("jobset", _chart(stack, public.JOBSET_CHART), public.JOBSET_VERSION, values, "jobset-controller")]
    if stack.settings.cluster.gpus != "none":
        image, secrets = _image(stack, public.KUEUE)
        probe = {"initialDelaySeconds": 1, "periodSeconds": 2, "timeoutSeconds": 5}
        values = {
            "controllerManager": {
                "manager": {"image": image, **small},
                "imagePullSecrets": secrets,
                "readinessProbe": probe,
            },
            "managerConfig": {"controllerManagerConfigYaml": text.as_yaml([_KUEUE_CONFIG])},
        }
        chart = _chart(stack, public.KUEUE_CHART)
        made.append(Release("kueue", chart, public.KUEUE_VERSION, values, "kueue-controller-manager"))
    if pools := plugins.of_the_operator(stack):
        made.append(
            Release(
                OPERATOR, OPERATOR, "v26.7.0", _operator_values(pools), OPERATOR, "https://helm.ngc.nvidia.com/nvidia"
            )
        )
    return made


def _chart(stack: Stack, reference: str) -> str:
    # A replacement may be a folder, for a machine that reaches no registry at all.
    chart = public.replacement(reference, stack.settings.images) or reference
    return chart if chart.startswith(("/", "./")) else f"oci://{chart.removesuffix(':' + reference.rpartition(':')[2])}"


def _image(stack: Stack, reference: str) -> tuple[Object, list[Object]]:
    pulled = images.pulled(stack, reference)
    repository, _, tag = public.qualified(pulled).rpartition(":")
    return {"repository": repository, "tag": tag, "pullPolicy": "IfNotPresent"}, images.pull_secrets(stack, pulled)


def _operator_values(pools: list[spec.NodePool]) -> Object:
    layouts: Object = {"all-disabled": [{"devices": "all", "mig-enabled": False}]}
    for pool in pools:
        if pool.sharing.mig:
            layouts[plugins.mig_name(pool)] = [{"devices": "all", "mig-enabled": True, "mig-devices": pool.sharing.mig}]
    configs = {plugins.config_name(pool): plugins.config(pool) for pool in pools}
    tolerations = list({each["key"]: each for pool in pools for each in pods.tolerations(pool)}.values())
    driver = pools[0].gpu and pools[0].gpu.driver_version
    slices = {"config.yaml": text.as_yaml([{"version": "v1", "mig-configs": layouts}])}
    return {
        # A new driver then reaches a node only when its driver pod is deleted, and evicts no run by itself.
        "driver": {"upgradePolicy": {"autoUpgrade": False}} | ({"version": driver} if driver else {}),
        "devicePlugin": {"config": {"create": True, "name": "mlyard-device-plugin", "data": configs}},
        "migManager": {"config": {"create": True, "name": "mlyard-mig", "data": slices}},
        "daemonsets": {"tolerations": tolerations},
        "node-feature-discovery": {"worker": {"tolerations": tolerations}},
    }
