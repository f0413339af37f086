"""Run the checks that need several valid specs, or a spec and its stack."""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from mlyard.kinds.index import KINDS
from mlyard.kinds.protocol import Scope
from mlyard.model import Run, values
from mlyard.pods import exposure
from mlyard.problems import Problem
from mlyard.repo.reading.stack_files import StackFile
from mlyard.repo.resolving import contradictions
from mlyard.resolved import ResolvedStack

_CPUS_OF_THE_LARGEST_NODES = 448


def check(stack: ResolvedStack, scope: Scope) -> Iterator[Problem]:
    for kind in KINDS.values():
        yield from kind.check(stack, scope)
    yield from _objects_have_their_own_names(stack)
    yield from _former_names_are_free(stack)
    yield from _kept_runs_are_outside_their_images(stack)
    yield from _runs_have_a_lasting_folder(stack)
    yield from _cpus_have_their_unit(stack)
    yield from contradictions.check(stack)
    if scope is not Scope.FILES:
        yield from _host_paths_are_allowed(stack)
        yield from _secrets_are_not_the_reconcilers(stack)


def _objects_have_their_own_names(stack: ResolvedStack) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for name, resolved in stack.specs.items():
        for path, derived in resolved.spec.object_names:
            if owners.setdefault(derived, name) != name:
                message = f"its objects would be named {derived!r}, like those of {owners[derived]}; rename one"
                yield resolved.document.problem(path, message)


def _former_names_are_free(stack: ResolvedStack) -> Iterator[Problem]:
    """Keep two jobs from sharing their runs and folders."""
    owners = {name: name for name, each in stack.specs.items() if each.spec.ends}
    for name, resolved in stack.specs.items():
        for former in resolved.spec.former_names:
            if (owner := owners.setdefault(former, name)) != name:
                fault = (
                    f"the stack still has a job {former!r}" if owner == former else f"{owner} has this former name too"
                )
                message = f"{fault}, and two cannot share their runs; if this is a copy, remove the line"
                yield resolved.document.problem(("renamedFrom",), message)


def _kept_runs_are_outside_their_images(stack: ResolvedStack) -> Iterator[Problem]:
    message = "this file is in the job's build context, so the line itself changes the run ID; list it in .dockerignore"
    for resolved in stack.specs.values():
        for field in {"keepRun", "renamedFrom"} & resolved.document.data.keys():
            problem = resolved.document.problem((field,), message, "warning")
            if any(file.path == stack.root / problem.file for it in resolved.builds.values() for file in it.sources):
                yield problem


def _host_paths_are_allowed(stack: ResolvedStack) -> Iterator[Problem]:
    allowed, fix = stack.settings.host_paths, f"add it to mlyard:hostPaths of stack {stack.name}, or mount a Volume"
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            for path, mount in role.container.mounts.items():
                if mount.host_path and not any(map(PurePosixPath(mount.host_path).is_relative_to, allowed)):
                    prefix = () if path in getattr(resolved.spec, "volumes", ()) else role.path
                    message = f"{mount.host_path} is a path of the nodes; {fix}"
                    yield resolved.document.problem((*prefix, "volumes", path), message)


def _secrets_are_not_the_reconcilers(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            for name in stack.settings.secrets_of_the_reconciler.intersection(role.container.secrets):
                message = f"the secret {name!r} is for mlyard:source alone; set one of another name for this spec"
                yield resolved.document.problem(role.path, message)


def _runs_have_a_lasting_folder(stack: ResolvedStack) -> Iterator[Problem]:
    message = "none is mounted for writing, so what the job writes to MLYARD_RUN_DIR goes with its pods; mount one"
    for resolved in stack.of(Run):
        job = resolved.spec
        if (job.program or job.module or job.code) and not job.home:
            yield resolved.document.problem(("volumes",), message, "warning")


def _cpus_have_their_unit(stack: ResolvedStack) -> Iterator[Problem]:
    """Warn of what looks like thousandths. A large node has 96, 128 or 192 CPUs, and hardly 100 or 250."""
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            cpus = values.cpus(role.resources.cpu) if role.resources.cpu else 0
            if cpus > _CPUS_OF_THE_LARGEST_NODES or (cpus >= 100 and cpus % 50 == 0):
                message = f"asks for {cpus} whole CPUs on one node, and waits until one has them; did you mean {cpus}m?"
                yield resolved.document.problem((*role.path, "cpu"), message, "warning")


def exposed_ports_exist(stack: ResolvedStack, file: StackFile, broken: Collection[str]) -> Iterator[Problem]:
    taken: dict[object, str] = {}
    for key, each in stack.settings.expose.items():
        if (app := key.partition("/")[0]) in broken:
            continue
        try:
            port = (app, *exposure.port_meant(stack, key))
        except ValueError as error:
            yield file.problem(("expose", key), str(error))
            continue
        for what, value in (("port", port), ("host", each.host)):
            if taken.setdefault(value, key) != key:
                yield file.problem(("expose", key), f"has the same {what} as {taken[value]}; keep one")
        if not each.tls_secret:
            message = "is served over plain HTTP unless your ingress adds TLS, and so is any token; add `tlsSecret`"
            yield file.problem(("expose", key), message, "warning")
