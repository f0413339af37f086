"""Work out the references by which a stack's pods pull their images."""

import functools

from mlyard.api import Object
from mlyard.content import package
from mlyard.content.builds import DOCKERFILE, BuildContext, digest_of
from mlyard.content.bundles import Bundle
from mlyard.model import Role, images
from mlyard.resolved import ResolvedSpec, Stack

PULL_SECRET = "mlyard-pull"
# One repository holds all code, since some registries want each one created first.
CODE_REPOSITORY = "mlyard-code"

# Only what the controller and the simulated device plugin import, so that other edits rebuild nothing.
_CONTROLLER_SOURCES = (
    *("errors.py", "api/*.py", "cluster/files/run_folders.py", "tools/protobufs.py"),
    *(
        f"cluster/{name}.py"
        for name in ("api", "leases", "webhooks", "nodes/capacity", "nodes/requests", "nodes/usage")
    ),
    *(f"cluster/workloads/{name}.py" for name in ("logs", "pods", "trials")),
    *(f"tuning/{name}.py" for name in ("goals", "models", "names", "search", "space")),
    *("controller/**/*.py", "sandbox/device_plugin.py"),
)


def built(stack: Stack, context: BuildContext) -> str:
    return f"{stack.settings.registry.address}/{context.name}:{context.tag(stack.settings.images.platform)}"


def code_name(stack: Stack, bundle: Bundle) -> str:
    return f"{CODE_REPOSITORY}:{digest_of([bundle.digest, stack.settings.images.platform])[:16]}"


def of_code(stack: Stack, bundle: Bundle) -> str:
    return f"{stack.settings.registry.address}/{code_name(stack, bundle)}"


def promoted(stack: Stack, context: BuildContext, digest: str) -> str:
    """Refer to an image by digest alone, since the stack may have built other bytes under the context's tag."""
    return f"{stack.settings.registry.address}/{context.name}@{digest}"


def promoted_digest(resolved: ResolvedSpec, role: Role) -> str | None:
    return resolved.pin.digests.get(role.name) if resolved.pin else None


def of_role(stack: Stack, resolved: ResolvedSpec, role: Role) -> str:
    if public := public_reference(resolved, role):
        return pulled(stack, public)
    context, digest = resolved.builds[role.path], promoted_digest(resolved, role)
    return promoted(stack, context, digest) if digest else built(stack, context)


def public_reference(resolved: ResolvedSpec, role: Role) -> str | None:
    image, digest = role.container.image, promoted_digest(resolved, role)
    if not isinstance(image, str):
        return None
    return f"{image.partition('@')[0]}@{digest}" if digest else image


def pulled(stack: Stack, reference: str) -> str:
    """Return what nodes pull for a reference that a spec or the platform names."""
    settings = stack.settings.images
    if replaced := images.replacement(reference, settings):
        return replaced
    if settings.mirror and not (is_in_own_registry(stack, reference) or reference.startswith(f"{settings.mirror}/")):
        return images.mirrored(reference, settings.mirror)
    return reference


def is_in_own_registry(stack: Stack, reference: str) -> bool:
    return reference.startswith(f"{stack.settings.registry.address.partition('/')[0]}/")


def has_pull_secret(stack: Stack) -> bool:
    return not stack.settings.registry.url or bool(stack.settings.registry.password)


def pull_secrets(stack: Stack, reference: str) -> list[Object]:
    return [{"name": PULL_SECRET}] if has_pull_secret(stack) and is_in_own_registry(stack, reference) else []


@functools.cache
def controller_context() -> BuildContext:
    files = {name: package.FOLDER / "controller" / name for name in (DOCKERFILE, "requirements.txt")}
    sources = (file for pattern in _CONTROLLER_SOURCES for file in package.FOLDER.glob(pattern))
    files |= {f"mlyard/{file.relative_to(package.FOLDER)}": file for file in sources}
    # Installers may link a package's files into place; the image needs their content.
    return BuildContext.of("mlyard-controller", {name: file.resolve() for name, file in files.items()}, {})


@functools.cache
def reconciler_context() -> BuildContext:
    """All of mlyard as it is installed here. So the reconciler renders what the last `up` did, its own image too."""
    files = {name: package.FOLDER / "reconciler" / name for name in (DOCKERFILE, "requirements.txt")}
    # The Dockerfile copies this folder, which is filled only for the build.
    files["cache/.keep"] = package.FOLDER / "py.typed"
    files |= {f"mlyard/{path}": file for path, file in package.files().items()}
    return BuildContext.of("mlyard-reconciler", {name: file.resolve() for name, file in files.items()}, {})


def reconciler(stack: Stack) -> str:
    given = stack.settings.source.image if stack.settings.source else None
    return pulled(stack, given) if given else built(stack, reconciler_context())


def own_contexts(stack: Stack) -> list[BuildContext]:
    """Return the images of mlyard's own that the stack builds, and which belong to no spec."""
    settings, found = stack.settings, []
    if settings.cluster.platform and not settings.images.controller:
        found.append(controller_context())
    if settings.source and settings.source.in_cluster and not settings.source.image:
        found.append(reconciler_context())
    return found


def chart(stack: Stack, reference: str) -> str:
    """Return a chart's place in a registry. A replacement may be a folder, for a machine that reaches none."""
    found = images.replacement(reference, stack.settings.images) or reference
    return found if found.startswith(("/", "./")) else f"oci://{found.removesuffix(':' + reference.rpartition(':')[2])}"


def controller(stack: Stack) -> str:
    given = stack.settings.images.controller
    return pulled(stack, given) if given else built(stack, controller_context())
