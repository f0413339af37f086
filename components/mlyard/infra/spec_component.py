"""Declare the objects of one spec. Each kind's component derives from a class here."""

import asyncio
import functools
from typing import ClassVar, Generic, TypeVar

import pulumi

from mlyard import render
from mlyard.cluster.workloads import rollouts
from mlyard.impact import summaries
from mlyard.infra import names
from mlyard.infra.component import Component, SecretData
from mlyard.infra.images.image import Promoted
from mlyard.infra.site import Site
from mlyard.model import Spec

S = TypeVar("S", bound=Spec)

_SECONDS_FOR_THE_REST = 20


class SpecComponent(Component, Generic[S]):
    MODEL: ClassVar[type[Spec]] = Spec
    spec: S

    def __init__(self, site: Site, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        """Deploy the spec called `name` in the site's stack."""
        stack = site.target.stack
        resolved = stack.specs.get(name)
        if resolved is None or not isinstance(resolved.spec, self.MODEL):
            raise pulumi.RunError(f"Stack {stack.name} has no {self.MODEL.__name__} named {name!r}.")
        if (former := site.change.deployed_kinds.get(name, resolved.spec.kind)) != resolved.spec.kind:
            # Otherwise Pulumi would adopt its objects for the new kind, and then delete them for the old.
            renamed = pulumi.ResourceOptions(aliases=[pulumi.Alias(type_=names.OURS + former)])
            opts = pulumi.ResourceOptions.merge(opts, renamed)
        super().__init__(resolved.spec.kind, name, opts)
        self.spec, self._site = resolved.spec, site  # type: ignore[assignment]
        site.components[name] = self

        used = stack.used_by(resolved.spec)
        if unmade := sorted(used - site.components.keys()):
            raise pulumi.RunError(f"{name} uses {', '.join(unmade)}. Make their components first.")
        after = [site.nodes_marked if resolved.spec.roles else site.basics]
        after += [site.components[each].ready for each in sorted(used)]
        if self._needs_the_controller() and site.platform:
            # This order also holds in reverse, so the controller is still there to clean up on `destroy`.
            after.append(site.platform.ready)
        source = resolved.pin.promoted_from if resolved.pin else None
        for context, digest in names.images_of(stack, resolved):
            after.append(site.image(context, Promoted(digest, source) if digest and source else None).ready)
        after += [site.code(bundle).ready for bundle in resolved.code.values()]

        objects = render.spec_objects(stack, name)
        self._declare(site.target, objects, after, self._secrets())
        servers = rollouts.workloads(objects) if self._is_awaited() else []
        summary = self._once_applied(name, summaries.to_store(summaries.of_spec(stack, name)))
        self._finish(functools.partial(self._wait, servers), **self._set_outputs(), **summary)

    async def _wait(self, servers: list[rollouts.Workload]) -> None:
        try:
            await self._site.target.waiter.until_ready(servers)
        except rollouts.CannotStartError:
            # A failure ends the program, and one broken server should not keep every other change out.
            others = [asyncio.ensure_future(each.applied.future()) for each in self._site.components.values()]
            await asyncio.wait(others, timeout=_SECONDS_FOR_THE_REST)
            raise

    def _needs_the_controller(self) -> bool:
        return self.spec.ends

    def _secrets(self) -> SecretData:
        return {}

    def _is_awaited(self) -> bool:
        return True

    def _set_outputs(self) -> dict[str, object]:
        return {}


class ServerComponent(SpecComponent[S]):
    """Declares servers, and is ready once they have rolled out."""

    def _is_awaited(self) -> bool:
        # Waiting here for room that a deletion will make would keep Pulumi from ever getting to that deletion.
        return not self._site.change.frees_capacity


class RunComponent(SpecComponent[S]):
    """Declares a Submission, and is ready once that is stored. Nothing waits for the run."""

    run_id: str
    run_name: str
    """The name of the Run and of its JobSet, unless a schedule makes many."""

    def _set_outputs(self) -> dict[str, object]:
        resolved = self._site.target.stack.specs[self.spec.name]
        self.run_id, self.run_name = str(resolved.run_id), resolved.run_name
        return {"runId": self.run_id, "runName": self.run_name}
