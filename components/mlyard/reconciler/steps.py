"""Deploy a commit, or check for drift: `python -m mlyard.reconciler.steps deploy|drift|verify RESULT < ASSIGNMENT`.

Each runs as a process of its own, in the clone. So the loop can stop it, outlives its crash, and stays small.
"""

import contextlib
import functools
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from mlyard import render, startup
from mlyard.api.updates import Outcome
from mlyard.cluster import registries
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError, RefusedError
from mlyard.impact import formats
from mlyard.infra import engine, guards
from mlyard.infra.engine import former_ids, turns, updates
from mlyard.infra.engine.locks import LockedError
from mlyard.infra.guards import commits
from mlyard.infra.images import building
from mlyard.operations import previews
from mlyard.pods import images
from mlyard.problems import InvalidError
from mlyard.reconciler.assignment import Assignment
from mlyard.reconciler.children import Result
from mlyard.repo import Repository
from mlyard.resolved import ResolvedStack, Stack
from mlyard.text import some
from mlyard.tools import progress


class _LacksImagesError(MlyardError):
    """The registry does not yet have images that are built elsewhere."""


def deploy(assignment: Assignment) -> Iterator[Result]:
    """Do what `up` does, but have every image first: a build that fails must leave the stack as it was."""
    stack = _repository(assignment).resolve(assignment.stack)
    _check_it_stays(assignment, stack)
    for warning in stack.warnings:
        progress.say(str(warning))
    api = Api(stack.context)
    stack, its_engine = former_ids.kept(api, engine.as_deployed(stack)), _engine(assignment, stack)
    commits.check(api, stack)
    change = guards.check(api, stack, render.objects(stack), its_engine.state())
    report = previews.report(api, change)
    result = Result(message=formats.summary(report), effects=tuple(formats.lines(report)))
    yield result
    _get_images(api, stack)
    updates.up(api, its_engine, stack, [], functools.partial(turns.is_of_a_dead_reconciler, api))
    yield result.but(outcome=Outcome.DEPLOYED)


def drift(assignment: Assignment) -> Iterator[Result]:
    stack, repair = _repository(assignment).stack(assignment.stack), assignment.source.repair_drift
    found = [each.described() for each in updates.drift(Api(stack.context), _engine(assignment, stack), repair=repair)]
    named = [f"{each['kind']} {each['name']} was {'deleted' if each['deleted'] else 'edited'}" for each in found]
    yield Result(outcome=Outcome.DEPLOYED, message=some(named))


def verify(assignment: Assignment) -> Iterator[Result]:
    """Show that the state can be reached. The commit itself may be broken, which is no fault of the reconciler's."""
    repository = _repository(assignment)
    with contextlib.suppress(InvalidError):
        _engine(assignment, repository.stack(assignment.stack))
    yield Result(outcome=Outcome.DEPLOYED)


def _repository(assignment: Assignment) -> Repository:
    if not any(Path.cwd().glob("Pulumi.y*ml")):
        fix = "Put it back, or name its folder as `path` under mlyard:source."
        raise MlyardError(f"The commit has no Pulumi.yaml in the folder {assignment.source.path!r}. {fix}")
    return Repository(Path.cwd())


def _engine(assignment: Assignment, stack: Stack) -> engine.Engine:
    made = engine.Engine(stack, assignment.state)
    # A second state would know nothing of what people's updates have made.
    if not made.exists():
        fix = "Run `mlyard up` once, and name the backend that it uses as `state` under mlyard:source."
        raise MlyardError(f"The reconciler's Pulumi backend has no stack {stack.name}. {fix}")
    made.select()
    return made


def _check_it_stays(assignment: Assignment, stack: Stack) -> None:
    """Refuse what would take the reconciler's rights away in the middle of its own update."""
    source, fault = stack.settings.source, None
    if (stack.context, stack.namespace) != (assignment.context, assignment.namespace):
        fault = "moves the stack to another context or namespace"
    elif source is None or (assignment.source.in_cluster and not source.in_cluster):
        fault = "removes the reconciler"
    if fault:
        raise RefusedError.because([f"the commit {fault}. Deploy it by hand: `mlyard up --stack {stack.name}`."])


def _get_images(api: Api, stack: ResolvedStack) -> None:
    reached = functools.partial(registries.reached, stack, registries.live_login(api, stack))
    missing = building.missing(stack, reached)
    if missing and stack.settings.images.builder == "none":
        raise _LacksImagesError(f"Waits until these are pushed: {some(images.built(stack, it) for it in missing)}")
    building.build_each(stack, missing, reached)


def _outcome_of(error: Exception) -> Outcome:
    if isinstance(error, InvalidError):
        return Outcome.INVALID
    if isinstance(error, RefusedError):
        return Outcome.REFUSED
    if isinstance(error, LockedError | _LacksImagesError):
        return Outcome.WAITING
    return Outcome.FAILED


def _message_of(error: Exception) -> str:
    """Put errors before warnings, since a commit status has room for one line."""
    if isinstance(error, InvalidError):
        return "\n".join(map(str, sorted(error.problems, key=lambda each: each.severity != "error")))
    return str(error)


def _main(step: str, file: str) -> None:
    startup.collect_garbage_rarely()
    # Unwinding stops Pulumi in good order.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    steps: dict[str, Callable[[Assignment], Iterator[Result]]] = {"deploy": deploy, "drift": drift, "verify": verify}
    result = Result()
    try:
        for result in steps[step](pickle.load(sys.stdin.buffer)):
            result.write(Path(file))
    except (MlyardError, OSError) as error:
        result.but(outcome=_outcome_of(error), message=_message_of(error)).write(Path(file))


if __name__ == "__main__":
    _main(*sys.argv[1:])
