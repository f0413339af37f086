"""Declare everything that a stack's specs need on the cluster before they can be deployed."""

import dataclasses
import functools
import json
import tempfile
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes

from mlyard import render
from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.content.builds import BuildContext
from mlyard.content.bundles import Bundle
from mlyard.errors import MlyardError
from mlyard.impact import summaries
from mlyard.infra import engine, guards, names
from mlyard.infra.component import Component, Ready, Target
from mlyard.infra.engine import autoscaling, former_ids, recovery
from mlyard.infra.engine.scopes import Scope
from mlyard.infra.engine.state import State
from mlyard.infra.guards.change import Change
from mlyard.infra.images import mirror
from mlyard.infra.images.image import Code, Image, Promoted
from mlyard.infra.platform import Platform
from mlyard.infra.reconciler import Reconciler
from mlyard.infra.registry import Registry, encoded
from mlyard.infra.waiting import Waiter
from mlyard.pods import images
from mlyard.render import base
from mlyard.resolved import ResolvedStack


class Site(Component):
    """Runs the guards, then makes the namespace, secrets, service accounts, registry and platform."""

    namespace: str
    registry: Registry
    components: dict[str, Component]
    """The component of each spec that has been made so far."""

    def __init__(
        self,
        stack: ResolvedStack,
        opts: pulumi.ResourceOptions | None = None,
        *,
        api: Api | None = None,
        state: State | None = None,
        kubeconfig: str | None = None,
        provider: pulumi.ProviderResource | None = None,
        scope: Scope | None = None,
    ) -> None:
        """`kubeconfig` is the text of one that has the stack's context. `provider` must lead to the same cluster.

        `scope` is for `mlyard up` alone, which has then run the guards, and has told Pulumi to keep what is omitted.
        """
        try:
            if kubeconfig:
                # The guards and kubectl need a file. It is private, and goes when the program ends.
                self._kubeconfig = tempfile.NamedTemporaryFile("w", encoding="utf-8")  # noqa: SIM115
                print(kubeconfig, file=self._kubeconfig, flush=True)
                stack = dataclasses.replace(stack, kubeconfig=self._kubeconfig.name)
            stack = engine.as_deployed(stack)
            api = api or Api(stack.context, stack.kubeconfig)
            stack = former_ids.kept(api, stack)
            held = _secrets_held_by_pulumi(stack)
            self.change = scope.change if scope else _guarded(api, stack, state)
            if not pulumi.runtime.is_dry_run():
                _prepare(api, self.change, scope)
        except MlyardError as error:
            raise pulumi.RunError(str(error)) from None

        super().__init__("Site", "site", opts)
        self.namespace, self.components, self.scope = stack.namespace, {}, scope
        self._images: dict[str, Image] = {}
        self._code: dict[str, Code] = {}
        self._below = pulumi.ResourceOptions(parent=self)
        provider = provider or self._connect(stack, kubeconfig)
        self.target: Target = Target(stack, api, Waiter(api), provider, sees_secrets=self.change.sees_secrets)
        data = {name: {stack.settings.secrets[name].key: encoded(value)} for name, value in held.items()}
        if notify := stack.settings.notify:
            data[resources.NOTIFY_SECRET] = {"url": encoded(notify.url or held[str(notify.secret)])}
        foundation = _Namespaces(self.target, data, self._below)
        self.registry = Registry(self.target, held, foundation.ready, self._below)
        # Everything waits for these, but records only the namespace: each dependency costs time in every update.
        both = pulumi.Output.all(foundation.ready, self.registry.ready)
        self.basics: Ready = both.apply(lambda _: self.target.namespaces[stack.namespace])
        self.nodes_marked = self.basics
        """Also waits for the pools' taints, without which their nodes would take pods that need no GPU."""
        self._foundation = foundation.ready
        parts = [self.platform.ready] if scope is None and self.platform else []
        if scope is None and stack.settings.source:
            parts.append(Reconciler(self.target, held, self.registry, self.basics, self._below).ready)
        self._finish(None, self.basics, *parts, namespace=self.namespace)

    @functools.cached_property
    def platform(self) -> Platform | None:
        """None if another stack owns the platform. A partial program declares it only if a spec depends on it."""
        if not self.target.stack.settings.cluster.platform:
            return None
        image, descriptions = self.controller_image(), recovery.release_descriptions(self.change)
        return Platform(self.target, self._foundation, image, self._below, descriptions=descriptions)

    def image(self, context: BuildContext, promoted: Promoted | None = None) -> Image:
        """Return the image of a build context. Specs that share a context share the image."""
        stack = self.target.stack
        reference = names.reference_of(stack, context, promoted.digest if promoted else None)
        if reference not in self._images:
            self._images[reference] = Image(stack, context, self.registry, self._below, promoted=promoted)
        return self._images[reference]

    def code(self, bundle: Bundle) -> Code:
        """Return a bundle's place in the registry. Specs that ship the same files share it."""
        if bundle.digest not in self._code:
            self._code[bundle.digest] = Code(self.target.stack, bundle, self.registry, self._below)
        return self._code[bundle.digest]

    def controller_image(self) -> list[Ready]:
        """Return what must be ready before a pod can pull the controller's image."""
        if self.target.stack.settings.images.controller:
            return [self.registry.ready]
        return [self.image(images.controller_context()).ready]

    def _connect(self, stack: ResolvedStack, kubeconfig: str | None) -> kubernetes.Provider:
        # Given None, the SDK would put this machine's $KUBECONFIG into the state. An output of None stays out.
        given: pulumi.Output[Any] = pulumi.Output.secret(kubeconfig) if kubeconfig else pulumi.Output.from_input(None)
        return kubernetes.Provider(
            "cluster",
            kubeconfig=given,
            context=stack.context,
            # Otherwise an edit of the kubeconfig would replace the provider, and with it every object.
            cluster_identifier=f"{stack.project}/{stack.name}",
            # Otherwise a changed value would delete the object first, and the servers that mount it.
            enable_config_map_mutable=True,
            enable_secret_mutable=True,
            opts=self._below,
        )


class _Namespaces(Component):
    def __init__(self, target: Target, secrets: dict[str, dict[str, str]], opts: pulumi.ResourceOptions) -> None:
        super().__init__("Namespaces", "namespaces", opts)
        self._declare(target, base.objects(target.stack), [], secrets)
        self._finish(**self._once_applied("", summaries.of_settings(target.stack)))


def _guarded(api: Api, stack: ResolvedStack, state: State | None) -> Change:
    state = state or State.read(stack, full_name=_full_name())
    change = guards.check(api, stack, render.objects(stack), state, is_preview=pulumi.runtime.is_dry_run())
    if recovery.misrecorded(change):
        pulumi.log.warn("The state and the cluster disagree. `mlyard up` mends that, and so does `--refresh`.")
    return change


def _prepare(api: Api, change: Change, scope: Scope | None) -> None:
    """Make the writes that come before the first resource."""
    stack = change.stack
    if scope:
        _fill_the_mirror(dataclasses.replace(stack, specs={name: stack.specs[name] for name in scope.specs}))
    else:
        _fill_the_mirror(stack)
        for done in recovery.sweep(api, change):
            pulumi.log.info(done)
    autoscaling.hand_over(api, change)


def _fill_the_mirror(stack: ResolvedStack) -> None:
    if mirror.wanted(stack):
        pulumi.log.info("copying the public images that the mirror lacks", ephemeral=True)
        mirror.fill(stack)
        # An empty message ends the live one.
        pulumi.log.info("", ephemeral=True)


def _full_name() -> str:
    return f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"


def _secrets_held_by_pulumi(stack: ResolvedStack) -> dict[str, str]:
    decrypted = json.loads(pulumi.runtime.get_config("mlyard:secrets") or "{}")
    held = {name: decrypted.get(name) for name, secret in stack.settings.secrets.items() if secret.secure}
    if missing := [name for name, value in held.items() if not isinstance(value, str)]:
        raise MlyardError(f"A secret is not set; run `mlyard secret set {missing[0]} --stack {stack.name}`")
    return held
