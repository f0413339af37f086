"""Copying a stack's public images into its mirror."""

from mlyard.errors import MlyardError
from mlyard.render import images
from mlyard.repo import ResolvedStack
from mlyard.tools import crane, process


def fill(stack: ResolvedStack) -> None:
    """Copy those that the mirror lacks. A tag that is there stays as it is, even if it has moved at its source."""
    failures = []
    for reference, place in images.to_mirror(stack).items():
        try:
            if not crane.exists(place):
                with process.step(f"Copying {reference}"):
                    crane.copy(reference, place, stack.settings.images.platform)
        except process.CommandError as error:
            failures.append(f"bad image {reference}: it cannot be copied: {str(error).splitlines()[-1].strip()}")
    if failures:
        fix = "Nothing was changed. Correct the reference, or name another under `replace` in mlyard:images."
        raise MlyardError("\n".join([*failures, fix]))
