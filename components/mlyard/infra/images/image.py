"""Get images into the stack's registry. Each is tagged by the hash of what it is made from."""

import asyncio
import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pulumi

from mlyard.cluster import registries
from mlyard.content.builds import DOCKERFILE, BuildContext
from mlyard.content.bundles import Bundle
from mlyard.errors import MlyardError
from mlyard.infra import engine
from mlyard.infra.component import Component, Options
from mlyard.infra.images import building, code_images, staging
from mlyard.infra.registry import Registry
from mlyard.pods import images
from mlyard.repo import Repository
from mlyard.resolved import Stack
from mlyard.tools import catalog, crane, process

_SECONDS_BETWEEN_NOTES = 1


class Promoted(NamedTuple):
    digest: str
    stack: str
    """The stack whose registry has it."""


class _InTheRegistry(Component):
    reference: str
    """What pods pull. It is known without building."""

    def __init__(self, kind: str, stack: Stack, reference: str, registry: Registry, opts: Options) -> None:
        self._stack, self.reference, self._registry = stack, reference, registry
        self._name_and_tag = reference.rpartition("/")[2]
        self._step = ""
        super().__init__(kind, self._name_and_tag, opts)

    async def _if_missing(self, doing: str, done: str, work: Callable[[], None]) -> None:
        if await asyncio.to_thread(self._is_pushed):
            return
        started = time.monotonic()
        if announcement := self._announcement():
            pulumi.log.info(announcement, self)
        await asyncio.to_thread(self._warn_of_missing_repository)
        self._step, shown = doing, ""
        task = asyncio.create_task(asyncio.to_thread(work))
        while not task.done():
            if self._step != shown:
                pulumi.log.info(shown := self._step, self, ephemeral=True)
            await asyncio.wait([task], timeout=_SECONDS_BETWEEN_NOTES)
        try:
            task.result()
        except MlyardError as error:
            raise MlyardError(f"Image {self._name_and_tag} cannot be {done}: {error}") from None
        pulumi.log.info(f"{done} and pushed in {time.monotonic() - started:.0f} s", self)

    def _announcement(self) -> str | None:
        return None

    def _note(self, step: str) -> None:
        self._step = step

    def _warn_of_missing_repository(self) -> None:
        if not self._stack.settings.registry.url:
            return
        with self._registry.reached() as (address, login):
            name = crane.missing_repository(f"{address}/{self._name_and_tag}", login)
        if name:
            fix = f"aws ecr create-repository --repository-name {name}"
            pulumi.log.warn(f"ECR has no repository {name}. Unless a template creates it on push, run: {fix}", self)

    def _is_pushed(self) -> bool:
        with self._registry.reached() as (address, login):
            return crane.exists(f"{address}/{self._name_and_tag}", login)


class Code(_InTheRegistry):
    """Stores a project's code. Any `builder` will do, since nothing is built."""

    def __init__(self, stack: Stack, bundle: Bundle, registry: Registry, opts: Options = None) -> None:
        super().__init__("Code", stack, images.of_code(stack, bundle), registry, opts)
        self._bundle = bundle
        work = functools.partial(self._if_missing, "packing", "packed", self._push)
        self._finish(work, registry.ready, reference=self.reference)

    def _push(self) -> None:
        with self._registry.reached() as way:
            code_images.push(self._stack, self._bundle, way)

    def _announcement(self) -> str | None:
        return code_images.described(self._bundle)


class Image(_InTheRegistry):
    """Builds an image, or copies a promoted one."""

    def __init__(
        self,
        stack: Stack,
        context: BuildContext,
        registry: Registry,
        opts: Options = None,
        *,
        promoted: Promoted | None = None,
    ) -> None:
        """A `promoted` image is never built: it is copied, if the registry lacks it."""
        reference = images.promoted(stack, context, promoted.digest) if promoted else images.built(stack, context)
        super().__init__("Image", stack, reference, registry, opts)
        self._context = context
        work = None
        if promoted:
            work = functools.partial(self._if_missing, "copying", "copied", functools.partial(self._copy, promoted))
        elif stack.settings.images.builder == "docker":
            work = functools.partial(self._if_missing, "building", "built", self._build_and_push)
        elif stack.settings.images.builder == "pulumi":
            self._children.append(self._provider_build())
        self._finish(work, registry.ready, reference=self.reference)

    def _provider_build(self) -> pulumi.Resource:
        import pulumi_docker

        settings, login = self._stack.settings.images, self._registry.login
        folder = engine.work_folder(self._stack) / "builds" / self._stack.name / self._name_and_tag.replace(":", "-")
        staging.stage(self._context, settings, folder)
        # An absolute path would differ between checkouts, and each would rebuild the image.
        path = os.path.relpath(folder)
        credentials = None
        if login:
            server, password = self._registry.address.partition("/")[0], pulumi.Output.secret(login.password)
            credentials = pulumi_docker.RegistryArgs(server=server, username=login.username, password=password)
        return pulumi_docker.Image(
            self._name_and_tag,
            image_name=self.reference,
            build=pulumi_docker.DockerBuildArgs(
                context=path,
                dockerfile=f"{path}/{DOCKERFILE}",
                args=dict(self._context.args),
                target=self._context.target,
                platform=settings.platform,
                network=settings.network,
            ),
            registry=credentials,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[self._registry.ready]),
        )

    def _copy(self, promoted: Promoted) -> None:
        source = Repository(self._stack.root).stack(promoted.stack)
        # Each side has its own login, so the image goes through a folder. That format keeps its digest.
        with tempfile.TemporaryDirectory(dir=engine.work_folder(self._stack)) as scratch:
            program, layout = catalog.CRANE.program, Path(scratch, "image")
            with registries.of_another(source) as (address, login):
                process.run(program, "pull", "--format=oci", f"{address}/{self._name_and_tag}", layout, env=login)
            # Registries expire images that have no tag.
            tagged = f"{self._context.name}:promoted-{promoted.digest.partition(':')[2][:16]}"
            with self._registry.reached() as (address, login):
                process.run(program, "push", layout, f"{address}/{tagged}", env=login)
        if not self._is_pushed():
            raise MlyardError("the registry gave it another digest")

    def _build_and_push(self) -> None:
        building.build_and_push(self._stack, self._context, self._registry.reached, self._note)
