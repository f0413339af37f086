"""Declare the platform, which one stack on each cluster owns: the add-ons and the controller."""

import functools
from collections.abc import Mapping, Sequence

import pulumi
from pulumi_kubernetes.helm import v3 as helm

from mlyard.api import resources
from mlyard.cluster.workloads import rollouts
from mlyard.errors import MlyardError
from mlyard.infra import charts
from mlyard.infra.component import Component, Options, Ready, Target
from mlyard.kinds.protocol import AddOn
from mlyard.render import addons, platform
from mlyard.resolved import Stack


class Platform(Component):
    """Makes a Helm release for each add-on, and then the CRDs, the rights and the Deployment of the controller."""

    namespace: str = resources.SYSTEM_NAMESPACE

    def __init__(
        self,
        target: Target,
        after: Ready,
        image: Sequence[Ready],
        opts: Options = None,
        *,
        descriptions: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__("Platform", "platform", opts)
        options = pulumi.ResourceOptions(parent=self, provider=target.provider, depends_on=[after])
        releases = [_with_a_local_chart(target.stack, each) for each in addons.releases(target.stack)]
        for release in releases:
            chart = helm.ReleaseArgs(
                name=release.name,
                namespace=self.namespace,
                chart=release.chart,
                version=release.version,
                repository_opts=helm.RepositoryOptsArgs(repo=release.repository) if release.repository else None,
                values=release.values,
                description=(descriptions or {}).get(release.name),
                skip_await=True,
            )
            self._children.append(helm.Release(release.name, chart, options))
        objects = platform.objects(target.stack)
        self._declare(target, objects, [after, *image])
        servers = [*rollouts.of_add_ons(releases), *rollouts.workloads(objects)]
        self._finish(functools.partial(self._until_serving, target, servers), namespace=self.namespace)


def _with_a_local_chart(stack: Stack, release: AddOn) -> AddOn:
    try:
        return charts.local(stack, release)
    except MlyardError as error:
        # Helm may have a login that crane lacks.
        pulumi.log.warn(f"The chart of {release.name} cannot be cached, so Helm fetches it each time: {error}")
        return release
