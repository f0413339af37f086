"""The references by which a stack's pods pull their images."""

import functools
from pathlib import Path

from mlyard.repo import ResolvedSpec, ResolvedStack, Stack
from mlyard.repo.builds import DOCKERFILE, BuildContext, digest_of
from mlyard.repo.content.bundles import Bundle
from mlyard.spec import ServingExperiment, Volume, images
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

PULL_SECRET = "mlyard-pull"
# One repository holds all code, since some registries want each one created first.
CODE_REPOSITORY = "mlyard-code"

_PACKAGE = Path(__file__).parent.parent
# Only what the controller and the simulated device plugin import, so that other edits rebuild nothing.
_CONTROLLER_SOURCES = (
    "errors.py",
    "spec/resources.py",
    "cluster/api.py",
    "cluster/logs.py",
    "cluster/pods.py",
    "cluster/room.py",
    "cluster/run_folders.py",
    "cluster/trials.py",
    "cluster/usage.py",
    "tools/protobufs.py",
    *(f"tuning/{name}.py" for name in ("goals", "models", "search", "space")),
    "controller/*.py",
    "sandbox/device_plugin.py",
)


def built(stack: Stack, context: BuildContext) -> str:
    return f"{stack.settings.registry.address}/{context.name}:{context.tag(stack.settings.images.platform)}"


def code_name(stack: Stack, bundle: Bundle) -> str:
    return f"{CODE_REPOSITORY}:{digest_of([bundle.digest, stack.settings.images.platform])[:16]}"


def of_code(stack: Stack, bundle: Bundle) -> str:
    return f"{stack.settings.registry.address}/{code_name(stack, bundle)}"


def promoted(stack: Stack, context: BuildContext, digest: str) -> str:
    """No tag goes with the digest: the stack may have built other bytes under the context's own."""
    return f"{stack.settings.registry.address}/{context.name}@{digest}"


def promoted_digest(resolved: ResolvedSpec, role: Role) -> str | None:
    return resolved.pin.digests.get(role.name) if resolved.pin else None


def of_role(stack: Stack, resolved: ResolvedSpec, role: Role) -> str:
    if public := _public(resolved, role):
        return pulled(stack, public)
    context, digest = resolved.builds[role.path], promoted_digest(resolved, role)
    return promoted(stack, context, digest) if digest else built(stack, context)


def _public(resolved: ResolvedSpec, role: Role) -> str | None:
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
    files = {name: _PACKAGE / "controller" / name for name in (DOCKERFILE, "requirements.txt")}
    sources = (file for pattern in _CONTROLLER_SOURCES for file in _PACKAGE.glob(pattern))
    files |= {f"mlyard/{file.relative_to(_PACKAGE)}": file for file in sources}
    # Installers may link a package's files into place; the image needs their content.
    return BuildContext.of("mlyard-controller", {name: file.resolve() for name, file in files.items()}, {})


def controller(stack: Stack) -> str:
    given = stack.settings.images.controller
    return pulled(stack, given) if given else built(stack, controller_context())


def to_mirror(stack: ResolvedStack) -> dict[str, str]:
    """Return the public images that the stack's pods pull from its mirror, each with its place there."""
    settings = stack.settings
    public = [_public(each, role) for each in stack.specs.values() for role in each.spec.roles]
    if any(isinstance(each.spec, ServingExperiment) and each.spec.load.http for each in stack.specs.values()):
        public.append(images.PYTHON)
    # `ls` and `cp` reach a volume through a pod of this image.
    has_mounts = any(role.container.volumes for each in stack.specs.values() for role in each.spec.roles)
    if has_mounts or any(isinstance(each.spec, Volume) for each in stack.specs.values()):
        public.append(images.PYTHON)
    if any(each.code for each in stack.specs.values()):
        public.append(images.BUSYBOX)
    if not settings.registry.url:
        public.append(images.REGISTRY)
    if settings.cluster.platform:
        public += [images.JOBSET, *filter(None, [settings.images.controller])]
        public += [images.KUEUE] * (settings.cluster.gpus != "none")
        if settings.cluster.gpus == "nvidia" and any(p.gpu and p.plugin == "mlyard" for p in stack.pools.values()):
            public.append(images.NVIDIA_DEVICE_PLUGIN)
    places = {each: pulled(stack, each) for each in public if each}
    return {old: new for old, new in places.items() if old != new and not images.replacement(old, settings.images)}
