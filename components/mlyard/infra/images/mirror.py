"""Copy a stack's public images into its mirror."""

from mlyard.errors import MlyardError
from mlyard.kinds.index import KINDS
from mlyard.model import Service
from mlyard.model import images as public
from mlyard.pods import images
from mlyard.resolved import ResolvedStack
from mlyard.tools import crane, process, progress


def fill(stack: ResolvedStack) -> None:
    """Copy those that the mirror lacks. A tag that is there stays as it is, even if it has moved at its source."""
    failures = []
    for reference, place in wanted(stack).items():
        try:
            if not crane.exists(place):
                with progress.stage(f"Copying {reference}"):
                    crane.copy(reference, place, stack.settings.images.platform)
        except process.CommandError as error:
            failures.append(f"bad image {reference}: it cannot be copied: {str(error).splitlines()[-1].strip()}")
    if failures:
        fix = "Nothing was changed. Correct the reference, or name another under `replace` in mlyard:images."
        raise MlyardError("\n".join([*failures, fix]))


def wanted(stack: ResolvedStack) -> dict[str, str]:
    """Return each image that the mirror must hold, with its place there."""
    places = {each: images.pulled(stack, each) for each in needed(stack)}
    replaced = {each for each in places if public.replacement(each, stack.settings.images)}
    return {old: new for old, new in places.items() if old != new and old not in replaced}


def needed(stack: ResolvedStack) -> list[str]:
    """Return the public images that the stack's pods pull."""
    settings, specs = stack.settings, stack.specs.values()
    containers = [role.container for each in specs for role in each.spec.roles]
    found = [images.public_reference(each, role) for each in specs for role in each.spec.roles]
    found += [image for kind in KINDS.values() for image in kind.helper_images(stack)]
    # `ls` and `cp` reach a volume through a pod of this image.
    if stack.volumes or any(each.volumes for each in containers):
        found.append(public.PYTHON)
    if any(each.code for each in specs) or any(isinstance(each, Service) and each.drain for each in containers):
        found.append(public.BUSYBOX)
    if not settings.registry.url:
        found.append(public.REGISTRY)
    if settings.cluster.platform:
        found += [public.JOBSET, settings.images.controller, public.KUEUE if settings.cluster.gpus != "none" else None]
    if settings.source and settings.source.in_cluster:
        found.append(settings.source.image)
    return [each for each in found if each]
