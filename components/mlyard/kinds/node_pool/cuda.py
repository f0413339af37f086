"""Check that a workload's CUDA runs on its pool's driver and card. Where the tables are unsure, only warn."""

from collections.abc import Iterator

from mlyard.content import dockerfiles, installed
from mlyard.content.installed import Installed
from mlyard.kinds.node_pool import frameworks
from mlyard.kinds.node_pool.frameworks import Cuda
from mlyard.model import Gpu, Role, gpus
from mlyard.model.gpus import is_before, spelled, version
from mlyard.problems import Problem, Severity
from mlyard.resolved import ResolvedSpec, ResolvedStack

_Finding = tuple[Severity, str]

_DRIVER_OF_MOST_IMAGES = version(gpus.FLOOR_DRIVERS[12])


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
                yield from _of_role(stack, resolved, role, pools[0].name, pools[0].gpu)


def _of_role(stack: ResolvedStack, resolved: ResolvedSpec, role: Role, pool: str, gpu: Gpu) -> Iterator[Problem]:
    if context := resolved.builds.get(role.path):
        written, image = dockerfiles.base_image(context.dockerfile, context.target), installed.read(context)
    elif isinstance(role.container.image, str):
        written, image = role.container.image, Installed(role.container.image)
    else:
        # Its build context could not be read, which is reported already.
        return
    idle = frameworks.fault_of_the_base(image)
    # Simulated GPUs leave the work to the CPU, so an image for them is right to install no CUDA.
    if not idle and stack.settings.cluster.gpus == "nvidia":
        idle = frameworks.fault_of_the_packages(image)
    for message in filter(None, [idle, *frameworks.faults_on_card(image, gpu.card)]):
        yield resolved.document.problem(resolved.path_of(role, "image"), message, "warning")

    field = resolved.path_of(role, "cuda" if role.container.cuda else "image")
    tagged = frameworks.cuda_in_tag(written)
    if idle and not tagged:
        return
    stated = Cuda(version(role.container.cuda)[:2], "stated") if role.container.cuda else None
    if tagged and tagged.source:
        # TensorFlow's release decides its CUDA, whatever the spec says.
        if stated and stated.version[0] != tagged.version[0]:
            fault = f"{tagged.source} needs CUDA {spelled(tagged.version)}, not {spelled(stated.version)}"
            yield resolved.document.problem(field, f"{fault}; remove `cuda`")
        stated = tagged
    if cuda := stated or tagged or frameworks.cuda_worked_out(image):
        source = f" ({cuda.source})" if cuda.source else ""
        for severity, message in _of_cuda(cuda, pool, gpu):
            # What mlyard has worked out may be wrong, and must not stop a stack that runs.
            certain = severity if cuda.origin == "stated" else "warning"
            yield resolved.document.problem(field, f"CUDA {spelled(cuda.version)}{source} {message}", certain)
    elif gpu.driver_version and is_before(version(gpu.driver_version), _DRIVER_OF_MOST_IMAGES):
        fault = f"its CUDA is not known, and the driver of pool {pool}, {gpu.driver_version}, cannot run CUDA 12"
        yield resolved.document.problem(field, f"{fault}; give the image's version as `cuda`", "warning")


def _of_cuda(found: Cuda, pool: str, gpu: Gpu) -> Iterator[_Finding]:
    cuda, card = found.version, gpu.card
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
    elif found.origin == "pip":
        # Only NVIDIA's images ask for more than the floor.
        return
    elif paired and is_before(driver, version(paired)):
        fix = "if the image refuses it, set NVIDIA_DISABLE_REQUIRE=true"
        yield "warning", f"came with driver {paired}, and {has}; {fix}"
    elif not paired and cuda > max(gpus.PAIRED_DRIVERS):
        yield "warning", f"is newer than mlyard's table, and {has}; check that in NVIDIA's release notes"
