"""One component for each kind of spec. Make pools and volumes before the workloads that use them."""

import asyncio
import functools
import secrets
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

import pulumi

from mlyard import render, spec
from mlyard.cluster import rollouts
from mlyard.impact import outlines
from mlyard.infra.component import Component, Ready, SecretData
from mlyard.infra.image import Promoted
from mlyard.infra.registry import encoded
from mlyard.infra.site import Site
from mlyard.render import images
from mlyard.spec import resources

__all__ = ["App", "Job", "NodePool", "ServingExperiment", "Site", "SparkJob", "TensorFlowJob", "Volume", "deploy"]

S = TypeVar("S", bound=spec.Spec)

_SECONDS_FOR_THE_REST = 20


class _SpecComponent(Component, Generic[S]):
    _KIND: ClassVar[str]
    spec: S

    def __init__(self, site: Site, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        """Deploy the spec called `name` in the site's stack."""
        stack = site.target.stack
        resolved = stack.specs.get(name)
        if resolved is None or resolved.spec.kind != self._KIND:
            raise pulumi.RunError(f"Stack {stack.name} has no {self._KIND} named {name!r}.")
        super().__init__(self._KIND, name, opts)
        self.spec, self._site = resolved.spec, site  # type: ignore[assignment]
        site.components[name] = self

        used = {pool.name for role in resolved.spec.roles for pool in stack.pools_for(role)}
        used |= {volume for role in resolved.spec.roles for volume in role.container.volume_names}
        if unmade := sorted(used - site.components.keys()):
            raise pulumi.RunError(f"{name} uses {', '.join(unmade)}. Make their components first.")
        after = [site.nodes_marked if resolved.spec.roles else site.basics]
        after += [*(site.components[each].ready for each in sorted(used)), *self._also_after()]
        for role in resolved.spec.roles:
            if context := resolved.builds.get(role.path):
                digest, pin = images.promoted_digest(resolved, role), resolved.pin
                promoted = Promoted(digest, pin.promoted_from) if digest and pin and pin.promoted_from else None
                after.append(site.image(context, promoted).ready)
        after += [site.code(bundle).ready for bundle in resolved.code.values()]

        objects = render.spec_objects(stack, name)
        self._declare(site.target, objects, after, self._secrets())
        servers = rollouts.workloads(objects) if self._is_awaited() else []
        outline = self._once_applied(name, outlines.to_store(outlines.of_spec(stack, name)))
        self._finish(functools.partial(self._wait, servers), **self._set_outputs(), **outline)

    async def _wait(self, servers: list[rollouts.Workload]) -> None:
        try:
            await self._site.target.waiter.until_ready(servers)
        except rollouts.CannotStartError:
            # A failure ends the program, and one broken server should not keep every other change out.
            others = [asyncio.ensure_future(each.applied.future()) for each in self._site.components.values()]
            await asyncio.wait(others, timeout=_SECONDS_FOR_THE_REST)
            raise

    def _also_after(self) -> list[Ready]:
        return []

    def _secrets(self) -> SecretData:
        return {}

    def _is_awaited(self) -> bool:
        return True

    def _set_outputs(self) -> dict[str, object]:
        raise NotImplementedError


class NodePool(_SpecComponent[spec.NodePool]):
    """Has the controller mark the pool's nodes and make its queue, and runs its device plugin."""

    _KIND = "NodePool"
    node_selector: dict[str, str]
    gpus: int
    """How many the whole pool has."""

    def __init__(self, site: Site, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(site, name, opts)
        if self._children and not pulumi.runtime.is_dry_run():
            record = rollouts.Workload("Pool", resources.SYSTEM_NAMESPACE, name)
            before = site.nodes_marked
            marked: pulumi.Output[None] = self.applied.apply(lambda _: site.target.waiter.until_ready([record]))
            site.nodes_marked = marked.apply(lambda _: before)

    def _also_after(self) -> list[Ready]:
        # This order also holds in reverse, so the controller is still there to unmark the nodes on `destroy`.
        return [self._site.platform.ready] if self._site.platform else []

    def _set_outputs(self) -> dict[str, object]:
        self.node_selector = self.spec.selector
        self.gpus = self.spec.gpu.per_node * self.spec.nodes.size if self.spec.gpu else 0
        return {"nodeSelector": self.node_selector, "gpus": self.gpus}


class Volume(_SpecComponent[spec.Volume]):
    _KIND = "Volume"
    claim_name: str

    def _set_outputs(self) -> dict[str, object]:
        self.claim_name = self.spec.name
        return {"claimName": self.claim_name}


class App(_SpecComponent[spec.App]):
    _KIND = "App"
    addresses: dict[str, dict[str, str]]
    """`host:port` inside the cluster, by service and port name."""

    def _also_after(self) -> list[Ready]:
        return [self._site.platform.ready] if self._site.platform and self.spec.has_instances else []

    def _secrets(self) -> SecretData:
        """A token is made once and then read back from the cluster, so it also survives the loss of the state."""
        if not self.spec.has_token:
            return {}
        name = resources.token_name(self.spec.name)
        live = self._site.target.api.get("Secret", name, self._site.namespace) or {}
        return {name: {"token": live.get("data", {}).get("token") or encoded(secrets.token_hex(24))}}

    def _is_awaited(self) -> bool:
        # Waiting here for room that a deletion will make would keep Pulumi from ever getting to that deletion.
        return not self._site.change.frees_capacity

    def _set_outputs(self) -> dict[str, object]:
        host = f"{self.spec.name}-{{}}.{self._site.namespace}.svc"
        self.addresses = {
            name: {port: f"{host.format(name)}:{number}" for port, number in service.ports.items()}
            for name, service in self.spec.services.items()
        }
        return {"addresses": self.addresses}


class _RunComponent(_SpecComponent[S]):
    """Declares a Submission. It is ready once that is stored: nothing waits for the run."""

    run_id: str
    run_name: str
    """The name of the Run and of its JobSet, unless a schedule makes many."""

    def _also_after(self) -> list[Ready]:
        # This order also holds in reverse, so the controller is still there to stop the run on `destroy`.
        return [self._site.platform.ready] if self._site.platform else []

    def _set_outputs(self) -> dict[str, object]:
        self.run_id = str(self._site.target.stack.specs[self.spec.name].run_id)
        self.run_name = resources.run_name(self.spec.name, self.run_id)
        return {"runId": self.run_id, "runName": self.run_name}


class TensorFlowJob(_RunComponent[spec.TensorFlowJob]):
    _KIND = "TensorFlowJob"


class Job(_RunComponent[spec.Job]):
    _KIND = "Job"


class SparkJob(_RunComponent[spec.SparkJob]):
    _KIND = "SparkJob"


class ServingExperiment(_RunComponent[spec.ServingExperiment]):
    _KIND = "ServingExperiment"

    def _also_after(self) -> list[Ready]:
        target = [self.spec.target.partition("/")[0]] if self.spec.target else []
        if any(name not in self._site.components for name in target):
            raise pulumi.RunError(f"{self.spec.name} tunes {target[0]}. Make its component first.")
        return [*super()._also_after(), *(self._site.components[name].ready for name in target)]


_IN_ORDER: dict[str, Callable[[Site, str], Component]] = {
    component._KIND: component for component in (NodePool, Volume, App, TensorFlowJob, Job, SparkJob, ServingExperiment)
}


def deploy(site: Site) -> None:
    """Make the component of every spec that has none yet."""
    for kind, make in _IN_ORDER.items():
        for name, resolved in site.target.stack.specs.items():
            if resolved.spec.kind == kind and name not in site.components:
                make(site, name)
