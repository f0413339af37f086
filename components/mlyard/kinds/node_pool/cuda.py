"""Check that a workload's CUDA runs on its pool's driver and card. Where the tables are unsure, only warn."""

import re
from collections.abc import Iterator

from mlyard.content import dockerfiles
from mlyard.model import Container, Gpu, Role, gpus
from mlyard.model.gpus import Version, is_before, spelled, version
from mlyard.problems import Problem, Severity
from mlyard.resolved import ResolvedSpec, ResolvedStack

_Finding = tuple[Severity, str]

_CUDA_IN_A_TAG = re.compile(r"(?:nvidia/cuda:|[:_+-]cuda[-_]?)(\d{1,2})\.(\d)|[:_+-]cu(\d{2})(\d)\b")
_TENSORFLOW = re.compile(r"(?:^|/)tensorflow/tensorflow:(\d+\.\d+)([\w.-]*)")


def drivers_fit_their_cards(stack: ResolvedStack) -> Iterator[Problem]:
    for name, pool in stack.pools.items():
        if pool.gpu and (written := pool.gpu.driver_version):
            card, driver, document = pool.gpu.card, version(written), stack.specs[name].document
            if card.first_driver and is_before(driver, version(card.first_driver)):
                message = f"{written} is older than the {card.name}'s first driver; use {card.first_driver} or later"
                yield document.problem(("gpu", "driverVersion"), message, "error" if card.mig else "warning")
            if card.is_before_turing and driver[0] > gpus.LAST_VOLTA_DRIVER:
                message = f"{written} no longer drives a {card.name}; use {gpus.LAST_VOLTA_DRIVER} or earlier"
                yield document.problem(("gpu", "driverVersion"), message)


def workloads_fit_their_pools(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            pools = stack.pools_for(role)
            if role.resources.gpus and len(pools) == 1 and pools[0].gpu:
                field = "cuda" if role.container.cuda else "image"
                path = (field,) if isinstance(resolved.spec, Container) else (*role.path, field)
                for severity, message in _of_role(role, _base_image(resolved, role), pools[0].name, pools[0].gpu):
                    yield resolved.document.problem(path, message, severity)


def _base_image(resolved: ResolvedSpec, role: Role) -> str:
    if context := resolved.builds.get(role.path):
        return dockerfiles.base_image(context.dockerfile, context.target)
    return role.container.image if isinstance(role.container.image, str) else ""


def _of_role(role: Role, image: str, pool: str, gpu: Gpu) -> Iterator[_Finding]:
    cuda, source = version(role.container.cuda)[:2] if role.container.cuda else None, ""
    if found := _TENSORFLOW.search(image):
        release = version(found[1])
        if "-gpu" not in found[2]:
            yield "warning", f"{image} has no CUDA, so its GPUs would be idle; use its -gpu tag"
            return
        built_for, capability = gpus.cuda_of_tensorflow(release), version(gpu.card.capability)
        if built_for and cuda and cuda[0] != built_for[0]:
            yield "error", f"TensorFlow {found[1]} needs CUDA {spelled(built_for)}, not {spelled(cuda)}; remove `cuda`"
        if built_for and (capability >= (10,) or (capability >= (9,) and release <= (2, 15))):
            yield "warning", f"TensorFlow {found[1]} has no code for a {gpu.card.name}, and may start slowly or fail"
        cuda, source = (built_for, f" (TensorFlow {found[1]})") if built_for else (cuda, "")
    elif not cuda and (tag := _CUDA_IN_A_TAG.search(image)):
        cuda = tuple(int(part) for part in tag.groups() if part)
    if cuda:
        for severity, message in _of_cuda(cuda, pool, gpu):
            yield severity, f"CUDA {spelled(cuda)}{source} {message}"


def _of_cuda(cuda: Version, pool: str, gpu: Gpu) -> Iterator[_Finding]:
    card = gpu.card
    least = max((each for major, each in gpus.LEAST_CAPABILITY.items() if major <= cuda[0]), default="0")
    if is_before(version(card.capability), version(least)):
        fault = f"needs compute capability {least}, and the {card.name} of pool {pool} has {card.capability}"
        yield "error", f"{fault}; use an older CUDA or another pool"
        return
    if card.first_cuda and is_before(cuda, version(card.first_cuda)):
        fault = f"predates the {card.name} of pool {pool}, and may not run on it"
        yield "warning", f"{fault}; use {card.first_cuda} or later"
    if not gpu.driver_version:
        return
    driver, has = version(gpu.driver_version), f"pool {pool} has {gpu.driver_version}"
    paired = gpus.PAIRED_DRIVERS.get((*cuda, 0)[:2])
    floor = min(filter(None, [gpus.FLOOR_DRIVERS.get(cuda[0]), paired]), key=version, default=None)
    if floor and is_before(driver, version(floor)):
        yield "error", f"needs driver {floor} or later, and {has}; use an older image, or upgrade the driver"
    elif paired and is_before(driver, version(paired)):
        fix = "if the image refuses it, set NVIDIA_DISABLE_REQUIRE=true"
        yield "warning", f"came with driver {paired}, and {has}; {fix}"
    elif not paired and cuda > max(gpus.PAIRED_DRIVERS):
        yield "warning", f"is newer than mlyard's table, and {has}; check that in NVIDIA's release notes"
