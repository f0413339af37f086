"""Register plain Kubernetes objects with Pulumi, and say when they are ready. Every component derives from this.

Type tokens and logical names are public. Pulumi deletes a resource whose name changes, unless it has an alias.
"""

import dataclasses
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes
from pydantic.alias_generators import to_snake

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import rollouts
from mlyard.errors import MlyardError
from mlyard.impact.summaries import Summary
from mlyard.infra import names
from mlyard.infra.engine import state
from mlyard.infra.waiting import Waiter
from mlyard.pods.metadata import fingerprint
from mlyard.resolved import ResolvedStack
from mlyard.tools import process

Ready = pulumi.Output[pulumi.Resource]
Options = pulumi.ResourceOptions | None
_Needs = list[pulumi.Input[pulumi.Resource]]
SecretData = Mapping[str, Mapping[str, str]]

# A claim may bind only once a pod uses it, and an Ingress may never get an address. The Waiter covers the others.
_NOT_AWAITED = ("Deployment", "DaemonSet", "Service", "PersistentVolumeClaim", "Ingress")


@dataclasses.dataclass(frozen=True)
class Target:
    """Holds a stack, and the clients that reach its cluster."""

    stack: ResolvedStack
    api: Api
    waiter: Waiter
    provider: pulumi.ProviderResource
    namespaces: dict[str, pulumi.Resource] = dataclasses.field(default_factory=dict)
    sees_secrets: bool = True

    def live_secret(self, name: str) -> dict[str, str]:
        """Return the data of a Secret of the stack: none if it is not there, or if this login may not read it."""
        live = self.api.get("Secret", name, self.stack.namespace) if self.sees_secrets else None
        return dict(live.get("data", {})) if live else {}


class Component(pulumi.ComponentResource):
    applied: pulumi.Output[Any]
    """Resolves once its objects are in the cluster."""
    ready: Ready
    """Resolves once what the component runs is serving. Use it in `depends_on`."""

    def __init__(self, kind: str, name: str, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(names.OURS + kind, name, None, opts)
        self._children: list[pulumi.Resource] = []

    def _declare(
        self, target: Target, objects: Iterable[Object], after: Sequence[Ready], secrets: SecretData | None = None
    ) -> None:
        """Register objects, each after those that it may need: namespaces first, workloads last."""
        objects = list(objects)
        for stage in range(3):
            needs: _Needs = [*after, *self._children]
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

    async def _until_serving(self, target: Target, servers: Sequence[rollouts.Workload]) -> None:
        """Wait for the servers. If any was not ready at once, give the component a line of its own with the time."""
        await target.waiter.until_ready(servers)
        if seconds := [target.waiter.waited.pop(each) for each in servers if each in target.waiter.waited]:
            pulumi.log.info(f"ready in {max(seconds):.0f} s", self)

    def _once_applied(self, name: str, summary: Summary) -> dict[str, Any]:
        """Return the output that keeps a summary. If the update fails before the objects, the old one stays."""
        objects = pulumi.Output.all(*(child.urn for child in self._children))
        return {state.SUMMARY: objects.apply(lambda _: json.dumps({name: summary}, separators=(",", ":")))}

    def _register(self, target: Target, obj: Object, needs: _Needs, secrets: SecretData) -> pulumi.Resource:
        kind, metadata = obj["kind"], obj["metadata"]
        name = names.name_of(obj)
        # With the provider's random field managers, an object that an interrupted `up` left could not be edited.
        annotations = {resources.FIELD_MANAGER: "mlyard", **resources.annotations_of(obj)}
        # The guards have shown that the object is ours, so Git wins over a field that was edited by hand.
        annotations |= {"pulumi.com/patchForce": "true", resources.APPLIED: fingerprint(obj)}
        if kind in _NOT_AWAITED:
            annotations["pulumi.com/skipAwait"] = "true"
        fields = obj | {"metadata": metadata | {"annotations": annotations}}
        if kind == "Secret":
            fields["data"] = dict(secrets[metadata["name"]])
        if kind in ("PersistentVolumeClaim", "CustomResourceDefinition"):
            # `destroy` keeps what holds data, and with it all that this depends on.
            needs = [target.namespaces[metadata["namespace"]]] if "namespace" in metadata else []
        # A job is protected only while it runs, which only the guards can know.
        protect = (resources.is_protected(obj) and kind != "Submission") or None
        options = pulumi.ResourceOptions(parent=self, provider=target.provider, depends_on=needs, protect=protect)
        if kind == "Secret" and not target.sees_secrets:
            # This preview has made up the passwords that it cannot read. An annotation still shows a user's edit.
            options.ignore_changes = ["data"]
        resource = _sdk_class(obj)(name, opts=options, **{to_snake(key): value for key, value in fields.items()})
        if kind == "Namespace":
            target.namespaces[name] = resource
        return resource


def load_usual_classes() -> None:
    """Load the two API groups that nearly every update needs. They take a good part of a second."""
    for api_version, kind in (("v1", "Namespace"), ("apps/v1", "Deployment")):
        _sdk_class({"apiVersion": api_version, "kind": kind})


def _sdk_class(obj: Object) -> Callable[..., pulumi.Resource]:
    """Return `apps.v1.Deployment` for a Deployment, and so on. The SDK loads an API group when it is first used."""
    group, _, version = obj["apiVersion"].rpartition("/")
    module = getattr(kubernetes, group.removesuffix(".k8s.io").removesuffix(".authorization") or "core", None)
    return getattr(getattr(module, version), obj["kind"]) if module else kubernetes.apiextensions.CustomResource
