"""Checks that need several valid specs, or a spec and its stack, at once."""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from mlyard import spec
from mlyard.repo import cuda, experiments, pool_checks, spark_checks
from mlyard.repo.problems import Problem
from mlyard.repo.resolved import ResolvedStack


def services_have_their_own_names(stack: ResolvedStack) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for name, resolved in stack.specs.items():
        for path, derived in _names_of_objects(resolved.spec):
            if owners.setdefault(derived, name) != name:
                message = f"its objects would be named {derived!r}, like those of {owners[derived]}; rename one"
                yield resolved.document.problem(path, message)


def _names_of_objects(model: spec.Spec) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the names of its Services and Deployments, each with the field that it comes from."""
    if isinstance(model, spec.App):
        yield from [(("name",), model.name)] * model.has_instances
        for role in model.roles:
            ends = ["", *map(str, range(role.replicas * model.has_instances))]
            yield from ((role.path, f"{model.name}-{role.name}{end}") for end in ends)
    parts = ["driver"] * isinstance(model, spec.SparkJob) + ["tensorboard"] * getattr(model, "tensorboard", False)
    yield from (((part,), f"{model.name}-{part}") for part in parts)


def host_paths_are_allowed(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            for path, mount in role.container.mounts.items():
                if mount.host_path and not any(
                    map(PurePosixPath(mount.host_path).is_relative_to, stack.settings.host_paths)
                ):
                    field = (
                        ("volumes", path)
                        if path in getattr(resolved.spec, "volumes", ())
                        else (*role.path, "volumes", path)
                    )
                    fix = f"add it to mlyard:hostPaths of stack {stack.name}, or mount a Volume"
                    yield resolved.document.problem(field, f"{mount.host_path} is a path of the nodes; {fix}")


def shared_volumes_have_storage(stack: ResolvedStack) -> Iterator[Problem]:
    cluster = stack.settings.cluster
    if cluster.single_node or cluster.shared_storage_class:
        return
    for resolved in stack.specs.values():
        if (
            isinstance(volume := resolved.spec, spec.Volume)
            and volume.is_ours
            and volume.shared
            and not volume.storage_class
        ):
            yield resolved.document.problem(
                ("shared",),
                f"stack {stack.name} has no storage that nodes can share; set sharedStorageClass or singleNode "
                "under its mlyard:cluster, or write `shared: false`",
            )


def unshared_volumes_have_one_pod(stack: ResolvedStack) -> Iterator[Problem]:
    if stack.settings.cluster.single_node:
        return
    for resolved in stack.specs.values():
        for role in resolved.spec.roles:
            for name in role.container.volume_names:
                volume = stack.specs[name].spec if name in stack.specs else None
                if isinstance(volume, spec.Volume) and not volume.shared and role.replicas > 1:
                    message = f"volume {name} is not shared, so replicas on a second node will wait for ever; share it"
                    yield resolved.document.problem((*role.path, "replicas"), message, "warning")


def runs_have_a_lasting_folder(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        job = resolved.spec
        if isinstance(job, spec.Run) and (job.program or job.module or job.code) and not job.home:
            message = (
                "none is mounted for writing, so what the job writes to MLYARD_RUN_DIR goes with its pods; mount one"
            )
            yield resolved.document.problem(("volumes",), message, "warning")


Check = Callable[[ResolvedStack], Iterator[Problem]]

# These hold whatever the stack, so they also run on files outside a repository.
OF_SPECS: tuple[Check, ...] = (
    pool_checks.pools_are_possible,
    pool_checks.nodes_are_in_one_pool,
    pool_checks.the_operator_has_one_setting,
    cuda.drivers_fit_their_cards,
    cuda.workloads_fit_their_pools,
    services_have_their_own_names,
    unshared_volumes_have_one_pod,
    runs_have_a_lasting_folder,
    spark_checks.applications_can_run,
    experiments.experiments_can_run,
)
# These would only add noise while a pool's own spec is broken.
OF_POOLS: tuple[Check, ...] = (pool_checks.workloads_fit_a_pool, experiments.candidates_fit_a_pool)
OF_STACKS: tuple[Check, ...] = (*OF_SPECS, *OF_POOLS, shared_volumes_have_storage, host_paths_are_allowed)
