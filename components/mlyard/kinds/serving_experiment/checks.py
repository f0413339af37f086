"""Check an experiment against its server and its stack."""

import json
from collections.abc import Iterator

from mlyard.documents import Fault
from mlyard.kinds.app.spec import App
from mlyard.kinds.node_pool import placement
from mlyard.kinds.protocol import Scope
from mlyard.kinds.serving_experiment import parameters
from mlyard.kinds.serving_experiment.spec import LATENCIES, MEASURED, ServingExperiment, bound
from mlyard.kinds.serving_experiment.targets import MOST_PLACEMENTS, body_of, placements, server_of
from mlyard.problems import Problem, suggestion
from mlyard.resolved import ResolvedSpec, ResolvedStack


def check(stack: ResolvedStack, scope: Scope) -> Iterator[Problem]:
    for resolved in stack.of(ServingExperiment):
        experiment = resolved.spec
        faults = list(_values(experiment))
        if scope is Scope.POOLS and stack.settings.cluster.gpus != "none" and not faults:
            faults += _placements(stack, resolved)
        faults += [*_metrics(experiment), *_body(resolved, experiment), *_against_server(stack, resolved)]
        yield from (resolved.document.problem(*each) for each in faults)


def _placements(stack: ResolvedStack, resolved: ResolvedSpec[ServingExperiment]) -> Iterator[Fault]:
    server = server_of(stack, resolved)
    candidates = list(placements(resolved.spec, server[1]))[1:] if server else []
    if len(candidates) > MOST_PLACEMENTS:
        yield ("parameters",), f"pool, gpus and mig make over {MOST_PLACEMENTS} combinations; give fewer"
        return
    for chosen, role in candidates:
        if (pool := role.resources.pool) and pool not in stack.pools:
            yield ("parameters", "pool"), f"there is no NodePool named {pool!r}; {suggestion(pool, stack.pools)}"
        elif fault := placement.misfit(role, placement.pools_for(stack, role)):
            said = ", ".join(f"{path} {value}" for path, value in chosen.items())
            yield ("parameters", next(iter(chosen))), f"with {said}: {fault[1]}"


def _values(experiment: ServingExperiment) -> Iterator[Fault]:
    for path, written in experiment.parameters.items():
        try:
            parameters.values_of(path, written)
        except ValueError as error:
            yield ("parameters", path), str(error)


def _metrics(experiment: ServingExperiment) -> Iterator[Fault]:
    field, objective = "minimize" if experiment.minimize else "maximize", experiment.objective
    for metric, text in experiment.constraints.items():
        try:
            bound(metric, text)
        except ValueError as error:
            yield ("constraints", metric), str(error)
    if not experiment.load.http:
        return
    for path, metric in [((field,), objective), *((("constraints", each), each) for each in experiment.constraints)]:
        if metric not in MEASURED:
            yield path, f"mlyard's client does not measure {metric!r}; {suggestion(metric, MEASURED)}"
    is_a_cost = objective in (*LATENCIES, "errors")
    if objective in MEASURED and is_a_cost != bool(experiment.minimize):
        yield (field,), f"that would choose the worst {objective}; write `{'minimize' if is_a_cost else 'maximize'}`"
    elif is_a_cost and not experiment.load.rate:
        yield (field,), f"{objective} is lowest with no load at all; add the rate to hold, such as `rate: 50`, to load"


def _body(resolved: ResolvedSpec, experiment: ServingExperiment) -> Iterator[Fault]:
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


def _against_server(stack: ResolvedStack, resolved: ResolvedSpec[ServingExperiment]) -> Iterator[Fault]:
    experiment = resolved.spec
    name, _, part = str(experiment.target).partition("/")
    if (found := server_of(stack, resolved)) is None:
        if name in stack.specs and isinstance(app := stack.specs[name].spec, App):
            fix = suggestion(f"{name}/{part}", [f"{name}/{each}" for each in app.services])
            yield ("target",), f"must name one of the services of {name}; {fix}"
        return
    service = found[1].container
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
    is_free = not (service.cpu or service.memory or service.gpus)
    tries_it_free = experiment.baseline or not experiment.parameters.keys() & {"cpu", "memory", "gpus"}
    if experiment.objective == "qpsPerCost" and is_free and tries_it_free:
        yield ("maximize",), "the server reserves no cpu, memory or gpus, and so has no cost; give it some"
