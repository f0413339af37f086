"""Warn where a Job would start other PyTorch processes than its workers and GPUs call for."""

from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.kinds.job.render import TORCH_PORT
from mlyard.kinds.job.spec import Job
from mlyard.kinds.protocol import Scope
from mlyard.model import Role
from mlyard.model.command_lines import CommandLine
from mlyard.problems import Problem
from mlyard.resolved import ResolvedStack

_TORCHRUN = r"torchrun|torch\.distributed\.(run|launch)"
_OTHER_LAUNCHERS = r"(accelerate|deepspeed)(\..*)?|mpirun|mpiexec|horovodrun|.*\.sh"


def check(stack: ResolvedStack, scope: Scope) -> Iterator[Problem]:
    for resolved in stack.of(Job):
        for role in resolved.spec.roles:
            for (field, *rest), message in _faults(role):
                yield resolved.document.problem(resolved.path_of(role, str(field), *rest), message, "warning")


def _faults(role: Role[Job]) -> Iterator[Fault]:
    job, gpus = role.container, role.resources.gpus
    line, is_pytorch = CommandLine.of(job), job.framework == "pytorch"
    is_launched = bool(job.module) or (job.program or "").endswith(".py")
    if line.mentions(_TORCHRUN):
        yield from _torchrun_options(line, role)
    elif (
        is_pytorch
        and gpus > 1
        and line.command
        and line.mentions(r"python[\d.]*")
        and not line.mentions(_OTHER_LAUNCHERS)
    ):
        fault = f"starts one process for each worker, which has {gpus} GPUs, and WORLD_SIZE counts only the workers"
        yield line.command[0].path, f"{fault}; use `program` or torchrun, unless it starts the others itself"
    if is_pytorch:
        yield from _own_variables(role, under_torchrun=line.mentions(_TORCHRUN) or (is_launched and gpus > 1))


def _torchrun_options(line: CommandLine, role: Role[Job]) -> Iterator[Fault]:
    workers, gpus, is_pytorch = role.replicas, role.resources.gpus, role.container.framework == "pytorch"
    fix = "remove it, since mlyard tells torchrun" if is_pytorch else "make them agree"
    if (each := line.option("nproc-per-node")) and gpus and each.number not in (None, gpus):
        yield each.path, f"{each.written} is {each.value}, and each worker has {gpus} GPUs; {fix}"
    if (nodes := line.option("nnodes")) and nodes.number not in (None, workers):
        yield nodes.path, f"{nodes.written} is {nodes.value}, and the job has {workers} workers; {fix}"
    if workers == 1 or not is_pytorch:
        return
    if alone := line.option("standalone"):
        yield alone.path, f"with --standalone, each of the {workers} workers trains alone; {fix}"
    if (rank := line.option("node-rank")) and rank.number is not None:
        yield rank.path, f"{rank.written} gives all {workers} workers the same rank; {fix}"
    if (first := line.option("master-addr", "rdzv-endpoint")) and _is_loopback(first.value):
        yield first.path, f"with {first.written} {first.value}, each worker looks for the others in its own pod; {fix}"


def _own_variables(role: Role[Job], *, under_torchrun: bool) -> Iterator[Fault]:
    """Check the variables that the spec sets in place of mlyard's."""
    env = {name: value for name, value in role.container.env.items() if isinstance(value, str)}
    workers, gpus = role.replicas, role.resources.gpus
    if under_torchrun:
        line = CommandLine.of(role.container)
        for name, default, option in (("MASTER_ADDR", None, "master-addr"), ("MASTER_PORT", TORCH_PORT, "master-port")):
            if name in env and env[name] != env.get(f"PET_{name}", default) and not line.option(option):
                yield ("env", name), f"torchrun reads PET_{name}, and replaces {name} with that; set PET_{name} instead"
        for name, right in (("PET_NNODES", workers), ("PET_NPROC_PER_NODE", gpus)):
            if right and env.get(name, "").isdecimal() and env[name] != str(right):
                yield ("env", name), f"is {env[name]}, and `workers` makes it {right}; remove it"
    elif env.get("WORLD_SIZE", str(workers)) not in (str(workers), str(workers * max(gpus, 1))):
        yield ("env", "WORLD_SIZE"), f"is {env['WORLD_SIZE']}, and the job has {workers} workers; remove it"
    if workers == 1:
        return
    if (name := "PET_NODE_RANK" if under_torchrun else "RANK") in env:
        yield ("env", name), f"gives all {workers} workers the same rank; remove it"
    if _is_loopback(env.get(name := "PET_MASTER_ADDR" if under_torchrun else "MASTER_ADDR", "")):
        yield ("env", name), "makes each worker look for the others in its own pod; remove it"


def _is_loopback(address: str) -> bool:
    return address.partition(":")[0] in ("localhost", "127.0.0.1")
