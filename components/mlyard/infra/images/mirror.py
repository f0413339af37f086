"""Copy a stack's public images into its mirror."""

from mlyard.errors import MlyardError
from mlyard.kinds.index import KINDS
from mlyard.model import images as public
from mlyard.pods import images
from mlyard.resolved import ResolvedStack
from mlyard.tools import crane, process


def fill(stack: ResolvedStack) -> None:
    """Copy those that the mirror lacks. A tag that is there stays as it is, even if it has moved at its source."""
    failures = []
    for reference, place in wanted(stack).items():
        try:
            if not crane.exists(place):
                with process.step(f"Copying {reference}"):
                    crane.copy(reference, place, stack.settings.images.platform)
        except process.CommandError as error:
            failures.append(f"bad image {reference}: it cannot be copied: {str(error).splitlines()[-1].strip()}")
    if failures:
        fix = "Nothing was changed. Correct the reference, or name another under `replace` in mlyard:images."
        raise MlyardError("\n".join([*failures, fix]))


def wanted(stack: ResolvedStack) -> dict[str, str]:
    """Return each image that the mirror must hold, with its place there."""
    settings, specs = stack.settings, stack.specs.values()
    needed = [images.public_reference(each, role) for each in specs for role in each.spec.roles]
    needed += [image for kind in KINDS.values() for image in kind.helper_images(stack)]
    # `ls` and `cp` reach a volume through a pod of this image.
    if stack.volumes or any(role.container.volumes for each in specs for role in each.spec.roles):
        needed.append(public.PYTHON)
    if any(each.code for each in specs):
        needed.append(public.BUSYBOX)
    if not settings.registry.url:
        needed.append(public.REGISTRY)
    if settings.cluster.platform:
        needed += [public.JOBSET, settings.images.controller, public.KUEUE if settings.cluster.gpus != "none" else None]
    places = {each: images.pulled(stack, each) for each in needed if each}
    return {old: new for old, new in places.items() if old != new and not public.replacement(old, settings.images)}
