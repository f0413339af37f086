"""The platform that one stack on each cluster owns: the add-ons, and the controller that needs them."""

import functools
from collections.abc import Sequence

import pulumi

from mlyard.cluster import rollouts
from mlyard.infra import state
from mlyard.infra.component import Component, Ready, Target
from mlyard.render import addons, platform
from mlyard.render.metadata import present
from mlyard.spec import resources


class Platform(Component):
    namespace: str = resources.SYSTEM_NAMESPACE

    def __init__(
        self, target: Target, after: Ready, image: Sequence[Ready], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("Platform", "platform", opts)
        options = pulumi.ResourceOptions(parent=self, provider=target.provider, depends_on=[after])
        releases = addons.releases(target.stack)
        for release in releases:
            inputs = present(
                name=release.name,
                namespace=self.namespace,
                chart=release.chart,
                version=release.version,
                repositoryOpts=release.repository and {"repo": release.repository},
                values=release.values,
                skipAwait=True,
                compat="true",
            )
            # The controller looks their APIs up once, at start, so it comes after these.
            self._children.append(pulumi.CustomResource(state.RELEASE, release.name, inputs, options))
        objects = platform.objects(target.stack)
        self._declare(target, objects, [after, *image])
        servers = [rollouts.Workload("Deployment", self.namespace, each.deployment) for each in releases]
        servers += rollouts.workloads(objects)
        self._finish(functools.partial(target.waiter.until_ready, servers), namespace=self.namespace)
