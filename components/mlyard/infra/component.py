"""What all components share: registering plain Kubernetes objects, and saying when they are ready.

Type tokens and logical names are public. Pulumi deletes a resource whose name changes, unless it has an alias.
"""

import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import pulumi

from mlyard.cluster import rollouts
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError
from mlyard.impact.outlines import Outline
from mlyard.infra import state
from mlyard.infra.waiting import Waiter
from mlyard.render.metadata import fingerprint
from mlyard.repo import ResolvedStack
from mlyard.spec import resources
from mlyard.spec.resources import Object
from mlyard.tools import process

Ready = pulumi.Output[pulumi.Resource]
SecretData = Mapping[str, Mapping[str, str]]

# A claim may bind only once a pod uses it, and an Ingress may never get an address. The Waiter covers the others.
_NOT_AWAITED = ("Deployment", "DaemonSet", "Service", "PersistentVolumeClaim", "Ingress")


@dataclasses.dataclass(frozen=True)
class Target:
    """A stack, and the ways to reach its cluster."""

    stack: ResolvedStack
    api: Api
    waiter: Waiter
    provider: pulumi.ProviderResource
    namespaces: dict[str, pulumi.Resource] = dataclasses.field(default_factory=dict)


class Component(pulumi.ComponentResource):
    applied: pulumi.Output[Any]
    """Resolves once its objects are in the cluster."""
    ready: Ready
    """Resolves once what the component runs is serving. Use it in `depends_on`."""

    def __init__(self, kind: str, name: str, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(f"mlyard:index:{kind}", name, None, opts)
        self._children: list[pulumi.Resource] = []

    def _declare(
        self, target: Target, objects: Iterable[Object], after: Sequence[Ready], secrets: SecretData | None = None
    ) -> None:
        """Register objects, each after those that it may need: namespaces first, workloads last."""
        objects = list(objects)
        for stage in range(3):
            needs: list[pulumi.Input[pulumi.Resource]] = [*after, *self._children]
            for obj in objects:
                if stage == (0 if obj["kind"] == "Namespace" else 2 if obj["kind"] in rollouts.KINDS else 1):
                    self._children.append(self._register(target, obj, needs, secrets or {}))

    def _finish(self, work: Callable[[], Awaitable[None]] | None = None, *after: Ready, **outputs: Any) -> None:
        """Become ready once the children are registered and, outside a preview, `work` is done."""

        async def then(_: object) -> pulumi.Resource:
            try:
                if work and not pulumi.runtime.is_dry_run():
                    await work()
            except MlyardError as error:
                # The program cannot exit while a build is going on in another thread.
                process.interrupt_all()
                raise pulumi.RunError(str(error)) from None
            return self

        self.applied = pulumi.Output.all(self.urn, *after, *(child.urn for child in self._children))
        self.ready = self.applied.apply(then)
        self.register_outputs(outputs)

    def _once_applied(self, name: str, outline: Outline) -> dict[str, Any]:
        """Return the output that keeps an outline. If the update fails before the objects, the old one stays."""
        objects = pulumi.Output.all(*(child.urn for child in self._children))
        return {state.OUTLINE: objects.apply(lambda _: json.dumps({name: outline}, separators=(",", ":")))}

    def _register(
        self, target: Target, obj: Object, needs: list[pulumi.Input[pulumi.Resource]], secrets: SecretData
    ) -> pulumi.Resource:
        kind, metadata = obj["kind"], obj["metadata"]
        name = "/".join(filter(None, [metadata.get("namespace"), metadata["name"]]))
        # With the provider's random field managers, an object that an interrupted `up` left could not be edited.
        annotations = {resources.FIELD_MANAGER: "mlyard", **resources.annotations_of(obj)}
        # The guards have shown that the object is ours, so Git wins over a field that was edited by hand.
        annotations |= {"pulumi.com/patchForce": "true", resources.APPLIED: fingerprint(obj)}
        if kind in _NOT_AWAITED:
            annotations["pulumi.com/skipAwait"] = "true"
        properties = obj | {"metadata": metadata | {"annotations": annotations}}
        if kind == "Secret":
            properties["data"] = pulumi.Output.secret(dict(secrets[metadata["name"]]))
        if kind in ("PersistentVolumeClaim", "CustomResourceDefinition"):
            # `destroy` keeps what holds data, and with it all that this depends on.
            needs = [target.namespaces[metadata["namespace"]]] if "namespace" in metadata else []
        options = pulumi.ResourceOptions(
            parent=self,
            provider=target.provider,
            depends_on=needs,
            # A job is protected only while it runs, which is the guards' to know.
            protect=(resources.is_protected(obj) and kind != "Submission") or None,
            additional_secret_outputs=["data"] if kind == "Secret" else None,
        )
        # These are the SDK's own type tokens. Its classes would add half a second of imports, and check nothing.
        group = obj["apiVersion"] if "/" in obj["apiVersion"] else f"core/{obj['apiVersion']}"
        resource = pulumi.CustomResource(f"kubernetes:{group}:{kind}", name, properties, options)
        if kind == "Namespace":
            target.namespaces[name] = resource
        return resource
