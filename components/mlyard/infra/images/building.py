"""Build an image and push it: with Docker, or with Buildah in a reconciler's pod."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from mlyard.cluster.registries import Access
from mlyard.content.builds import BuildContext
from mlyard.errors import MlyardError
from mlyard.infra import engine, names
from mlyard.infra.images import buildah, docker_cli
from mlyard.pods import images
from mlyard.resolved import ResolvedStack, Stack
from mlyard.tools import cache, catalog, crane, process, progress, sources, workshop

Reach = Callable[[], contextlib.AbstractContextManager[Access]]


def contexts(stack: ResolvedStack) -> list[BuildContext]:
    """Return what each image that the stack builds is built from."""
    found = []
    for resolved in stack.specs.values():
        found += [context for context, promoted in names.images_of(stack, resolved) if not promoted]
    found += images.own_contexts(stack)
    return list({images.built(stack, each): each for each in found}.values())


def name_and_tag(stack: Stack, context: BuildContext) -> str:
    return images.built(stack, context).rpartition("/")[2]


def missing(stack: ResolvedStack, reached: Reach) -> list[BuildContext]:
    """Return the contexts whose images the registry lacks."""
    if not (wanted := contexts(stack)):
        return []
    with reached() as (address, login):
        return [each for each in wanted if not crane.exists(f"{address}/{name_and_tag(stack, each)}", login)]


def build_each(stack: Stack, wanted: Iterable[BuildContext], reached: Reach) -> None:
    for context in wanted:
        name = name_and_tag(stack, context)
        progress.say(f"Building {name} ...")
        with progress.stage(f"Image {name}") as stage:
            try:
                build_and_push(stack, context, reached, stage.note)
            except MlyardError as error:
                raise MlyardError(f"Image {name} cannot be built, so nothing was deployed.\n{error}") from None
            stage.title = f"Built and pushed {name}"


def build_and_push(stack: Stack, context: BuildContext, reached: Reach, on_step: Callable[[str], None]) -> None:
    work, name, settings = engine.work_folder(stack), name_and_tag(stack, context), stack.settings.images
    log = work / "logs" / f"build-{name.replace(':', '-')}.log"
    if stack.settings.source and context == images.reconciler_context():
        context = dataclasses.replace(context, files={**context.files, **_tools_that_run_on(settings.platform)})
    apart = workshop.current()
    # /tmp may be in memory, and images are gigabytes.
    with tempfile.TemporaryDirectory(dir=apart.exchange if apart else work) as scratch:
        if apart:
            archive = buildah.build(apart, context, settings, Path(scratch), log, on_step)
        else:
            archive = docker_cli.build(context, settings, f"mlyard/{name}", Path(scratch), log, on_step)
        on_step("pushing")
        # crane pushes from this machine, where the forwarded port is. A Docker engine may be in a VM.
        with reached() as (address, login):
            process.run(catalog.CRANE.program, "push", archive, f"{address}/{name}", env=login)


def _tools_that_run_on(platform: str) -> dict[str, Path]:
    """Return the programs that this machine has fetched, for the image's cache. Its build fetches what is lacking."""
    files: dict[str, Path] = {}
    for tool in catalog.FOR_THE_ENGINE if platform == f"{sources.OS}/{sources.ARCH}" else ():
        folder, program = tool.install(), tool.program.resolve()
        # A copy that was on the machine already may be a wrapper, such as a snap.
        if program.is_relative_to(folder):
            place = f"cache/{folder.relative_to(cache.root())}"
            files |= {f"{place}/{each.name}": each for each in folder.iterdir() if each.is_file()}
            needed = [program, *program.parent.glob("pulumi-language-python*")]
            files |= {f"{place}/bin/{each.name}": each for each in needed}
    return files
