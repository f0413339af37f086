"""The platform that one stack on each cluster owns: JobSet, and the controller that needs it."""

import functools
from collections.abc import Sequence

import pulumi

from mlyard.cluster import rollouts
from mlyard.infra.component import Component, Ready, Target
from mlyard.render import platform
from mlyard.spec import images, resources

_JOBSET_CONTROLLER = rollouts.Workload("Deployment", resources.SYSTEM_NAMESPACE, "jobset-controller")


class Platform(Component):
    namespace: str = resources.SYSTEM_NAMESPACE

    def __init__(
        self, target: Target, after: Ready, image: Sequence[Ready], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("Platform", "platform", opts)
        # A replacement may be a folder, for a machine that reaches no registry at all.
        chart = images.replacement(images.JOBSET_CHART, target.stack.settings.images) or images.JOBSET_CHART
        if not chart.startswith(("/", "./")):
            chart = f"oci://{chart.removesuffix(f':{images.JOBSET_VERSION}')}"
        release = {
            "name": "jobset",
            "namespace": self.namespace,
            "chart": chart,
            "version": images.JOBSET_VERSION,
            "values": platform.jobset_values(target.stack),
            "skipAwait": True,
            "compat": "true",
        }
        options = pulumi.ResourceOptions(parent=self, provider=target.provider, depends_on=[after])
        # The controller looks JobSet's API up once, at start, so it comes after this.
        self._children.append(pulumi.CustomResource("kubernetes:helm.sh/v3:Release", "jobset", release, options))
        objects = platform.objects(target.stack)
        self._declare(target, objects, [after, *image])
        servers = [_JOBSET_CONTROLLER, *rollouts.workloads(objects)]
        self._finish(functools.partial(target.waiter.until_ready, servers), namespace=self.namespace)
