"""Say what Pulumi calls a stack's resources, without loading its SDK. Type tokens and logical names are public."""

from collections.abc import Iterator

from mlyard.api import Object
from mlyard.content.builds import BuildContext
from mlyard.kinds.index import KINDS
from mlyard.pods import images
from mlyard.resolved import ResolvedSpec, ResolvedStack, Stack

OURS = "mlyard:index:"


def urn(stack: Stack, types: list[str], name: str) -> str:
    """`types` are those of the resource's ancestors, and then its own."""
    return f"urn:pulumi:{stack.name}::{stack.project}::{'$'.join(types)}::{name}"


def type_of(obj: Object) -> str:
    api_version = obj["apiVersion"] if "/" in obj["apiVersion"] else f"core/{obj['apiVersion']}"
    return f"kubernetes:{api_version}:{obj['kind']}"


def name_of(obj: Object) -> str:
    return "/".join(filter(None, [obj["metadata"].get("namespace"), obj["metadata"]["name"]]))


def images_of(stack: ResolvedStack, resolved: ResolvedSpec) -> Iterator[tuple[BuildContext, str | None]]:
    """Yield the images that a spec needs in the stack's registry, each with its digest if it is promoted."""
    is_promoted = resolved.pin and resolved.pin.promoted_from
    for role in resolved.spec.roles:
        if context := resolved.builds.get(role.path):
            yield context, images.promoted_digest(resolved, role) if is_promoted else None
    for context in KINDS[resolved.spec.kind].helper_builds(stack, resolved):
        yield context, None


def reference_of(stack: Stack, context: BuildContext, digest: str | None) -> str:
    return images.promoted(stack, context, digest) if digest else images.built(stack, context)
