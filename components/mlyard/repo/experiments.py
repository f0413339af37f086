"""An experiment against its stack: the server that it copies, where its candidates run, and what is wrong with it."""

import dataclasses
import itertools
import json
from collections.abc import Iterator

from mlyard import spec
from mlyard.repo import builds, pool_checks
from mlyard.repo.problems import Problem, suggestion
from mlyard.repo.resolved import ResolvedSpec, ResolvedStack
from mlyard.spec import experiments, parameters
from mlyard.spec.kinds import Role

_Fault = tuple[tuple[str | int, ...], str]
_MOST_PLACEMENTS = 64


def server_of(stack: ResolvedStack, resolved: ResolvedSpec) -> tuple[ResolvedSpec, Role] | None:
    """Return the server's role and the spec that has it, unless the target is not in the stack."""
    experiment = resolved.spec
    assert isinstance(experiment, spec.ServingExperiment)
    if experiment.server:
        return resolved, experiment.roles[0]
    name, _, part = str(experiment.target).partition("/")
    roles = stack.specs[name].spec.roles if name in stack.specs else []
    matching = [role for role in roles if part in ("", role.name)]
    return (stack.specs[name], matching[0]) if len(matching) == 1 else None


def fingerprint(owner: ResolvedSpec, role: Role) -> str:
    """A hash of what a server is, apart from how many of it there are."""
    build = owner.builds.get(role.path)
    parts = [role.container.model_dump(mode="json", exclude={"replicas", "code"}), build and build.digest]
    if role.path in owner.code:
        parts.append(owner.code[role.path].digest)
    return builds.digest_of(parts)[:16]


def placements(experiment: spec.ServingExperiment, role: Role) -> Iterator[tuple[dict[str, str], Role]]:
    """Yield the server as it is, and then with each combination of pool, GPUs and MIG profile."""
    tuned = {
        path: parameters.values_of(path, each)
        for path, each in experiment.parameters.items()
        if path in parameters.PLACEMENT
    }
    yield {}, role
    for combination in itertools.islice(itertools.product(*tuned.values()), _MOST_PLACEMENTS + 1) if tuned else ():
        chosen = dict(zip(tuned, combination, strict=True))
        service = role.container.model_copy(update=chosen | ({"gpus": int(chosen["gpus"])} if "gpus" in chosen else {}))
        assert isinstance(service, spec.Service)
        yield chosen, dataclasses.replace(role, container=service, resources=service)


def body_of(resolved: ResolvedSpec, http: experiments.Http) -> bytes:
    return next(iter(resolved.files.values()), (http.body or "").encode())


def experiments_can_run(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        if isinstance(experiment := resolved.spec, spec.ServingExperiment):
            faults = [*_values(experiment), *_metrics(experiment), *_body(resolved, experiment)]
            yield from (
                resolved.document.problem(*each) for each in faults + list(_against_server(stack, resolved, experiment))
            )


def candidates_fit_a_pool(stack: ResolvedStack) -> Iterator[Problem]:
    for resolved in stack.specs.values():
        experiment = resolved.spec
        if not isinstance(experiment, spec.ServingExperiment) or any(_values(experiment)):
            continue
        server = server_of(stack, resolved)
        candidates = (
            list(placements(experiment, server[1]))[1:] if server and stack.settings.cluster.gpus != "none" else []
        )
        if len(candidates) > _MOST_PLACEMENTS:
            yield resolved.document.problem(
                ("parameters",), f"pool, gpus and mig make over {_MOST_PLACEMENTS} combinations; give fewer"
            )
            continue
        for chosen, role in candidates:
            if (pool := role.resources.pool) and pool not in stack.pools:
                fault = f"there is no NodePool named {pool!r}; {suggestion(pool, stack.pools)}"
                yield resolved.document.problem(("parameters", "pool"), fault)
            elif misfit := pool_checks.placement(role, stack.pools_for(role)):
                said = ", ".join(f"{path} {value}" for path, value in chosen.items())
                yield resolved.document.problem(("parameters", next(iter(chosen))), f"with {said}: {misfit[1]}")


def _values(experiment: spec.ServingExperiment) -> Iterator[_Fault]:
    for path, written in experiment.parameters.items():
        try:
            parameters.values_of(path, written)
        except ValueError as error:
            yield ("parameters", path), str(error)


def _metrics(experiment: spec.ServingExperiment) -> Iterator[_Fault]:
    field, objective = "minimize" if experiment.minimize else "maximize", experiment.objective
    for metric, text in experiment.constraints.items():
        try:
            experiments.bound(metric, text)
        except ValueError as error:
            yield ("constraints", metric), str(error)
    if not experiment.load.http:
        return
    for path, metric in [((field,), objective), *((("constraints", each), each) for each in experiment.constraints)]:
        if metric not in experiments.MEASURED:
            yield path, f"mlyard's client does not measure {metric!r}; {suggestion(metric, experiments.MEASURED)}"
    is_a_cost = objective in (*experiments.LATENCIES, "errors")
    if objective in experiments.MEASURED and is_a_cost != bool(experiment.minimize):
        yield (field,), f"that would choose the worst {objective}; write `{'minimize' if is_a_cost else 'maximize'}`"
    elif is_a_cost and not experiment.load.rate:
        yield (field,), f"{objective} is lowest with no load at all; add the rate to hold, such as `rate: 50`, to load"


def _body(resolved: ResolvedSpec, experiment: spec.ServingExperiment) -> Iterator[_Fault]:
    if (http := experiment.load.http) is None:
        return
    # Imported here because asyncio would slow the start of every command.
    from mlyard.runtime import load

    body = body_of(resolved, http)
    try:
        load.batched(body, http.repeat, 2)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        yield ("load", "http", "repeat"), f"needs a JSON body, and this is none: {error}"
    except (LookupError, TypeError, ValueError):
        yield ("load", "http", "repeat"), f"the body has no list at {http.repeat!r}; name one, such as `instances`"
    is_batched = parameters.BATCH in experiment.parameters or experiment.load.batch > 1
    if is_batched and not http.repeat and b"$(BATCH)" not in body:
        yield ("load", "http"), "every batch size would send the same request; add `repeat`, or $(BATCH) to the body"


def _against_server(
    stack: ResolvedStack, resolved: ResolvedSpec, experiment: spec.ServingExperiment
) -> Iterator[_Fault]:
    name, _, part = str(experiment.target).partition("/")
    if (found := server_of(stack, resolved)) is None:
        if name in stack.specs and isinstance(app := stack.specs[name].spec, spec.App):
            fix = suggestion(f"{name}/{part}", [f"{name}/{each}" for each in app.services])
            yield ("target",), f"must name one of the services of {name}; {fix}"
        return
    service = found[1].container
    assert isinstance(service, spec.Service)
    if not service.ports:
        yield ("target" if experiment.target else "server",), "has no port to send load to; add `ports`"
    elif (port := experiment.load.port) and port not in service.ports:
        yield ("load", "port"), f"the server has no port {port!r}; {suggestion(port, service.ports)}"
    known = parameters.paths_of(service)
    for path in experiment.parameters:
        # A server of the experiment's own has no spec that a winner is written to, so it may gain variables.
        is_new = bool(experiment.server) and path.startswith(("env.", "resources.")) and path[-1] != "."
        if not (path in known or is_new or (path.startswith("args.") and parameters.argument(path, service))):
            yield ("parameters", path), f"the server has nothing at this path; {suggestion(path, known)}"
    unpriced = [key for key in ("cpu", "memory", "gpus") if not getattr(service, key)]
    if (
        experiment.objective == "qpsPerCost"
        and len(unpriced) == 3
        and (experiment.baseline or not {*unpriced} & {*experiment.parameters})
    ):
        yield ("maximize",), "the server reserves no cpu, memory or gpus, and so has no cost; give it some"
