"""Run the Pulumi program of an mlyard repository. The repository's `__main__.py` calls `run`."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pulumi

from mlyard import startup
from mlyard.errors import MlyardError

if TYPE_CHECKING:
    from mlyard.infra.engine.plans import Plan

__all__ = ["run"]


def run() -> None:
    startup.collect_garbage_rarely()
    if threading.current_thread() is threading.main_thread():
        # Pulumi interrupts the program when it is cancelled. This unwinds it too, but prints no traceback.
        signal.signal(signal.SIGINT, lambda number, _: sys.exit(128 + number))
    declare(None)


@contextlib.contextmanager
def _as_a_message() -> Iterator[None]:
    """Pulumi shows any other exception with its traceback."""
    try:
        yield
    except MlyardError as error:
        raise pulumi.RunError(str(error)) from None


@_as_a_message()
def declare(plan: "Plan | None") -> pulumi.Output[Any]:
    """Declare what `mlyard up` has planned, or else all that the files have. The result resolves once that is done."""
    from mlyard.api import resources
    from mlyard.cluster.api import Api
    from mlyard.infra import components, engine
    from mlyard.infra.engine import marks
    from mlyard.infra.guards import commits
    from mlyard.repo import Repository
    from mlyard.text import some

    engine.check_shell(pulumi.get_stack())
    stack = plan.stack if plan else Repository.current().resolve(pulumi.get_stack())
    # This says what to do if the shell is not set up for the sandbox, where connecting would only fail.
    engine.as_deployed(stack)
    api = Api(stack.context)
    if plan and plan.scope:
        # Pulumi holds its lock by now. With the claim still there, what `mlyard up` checked is still true.
        if marks.read(api, stack) != plan.claim:
            raise MlyardError(marks.OVERTAKEN)
    elif not pulumi.runtime.is_dry_run():
        commits.check(api, stack)
    site = components.Site(stack, api=api, scope=plan.scope if plan else None)

    def note(annotations: dict[str, str | None]) -> None:
        with _as_a_message():
            commits.note(api, stack, annotations)

    def say_what_started(_: object) -> None:
        if waited := {each.name: seconds for each, seconds in site.target.waiter.waited.items() if each.kind != "Pool"}:
            pulumi.log.info(f"Servers ready: {some(waited)} ({max(waited.values()):.0f} s)")

    commit, notes = None, []
    if not pulumi.runtime.is_dry_run():
        commit = plan.commit if plan else commits.describe(stack)
    if commit:
        namespace = site.target.namespaces[stack.namespace]
        claim = {marks.MARK: plan.claim if plan else None}
        notes.append(
            namespace.urn.apply(lambda _: note(claim | {resources.UPDATING: resources.stamp(resources.now())}))
        )
        # Before the components, so that it is there when the controller records a new run's commit.
        notes.append(site.basics.apply(lambda _: note({resources.APPLYING: commit[resources.COMMIT]})))
    components.deploy(site)
    if commit:
        specs_applied = pulumi.Output.all(*(each.applied for each in site.components.values()))
        specs_applied.apply(lambda _: site.target.waiter.wake())
        everything = pulumi.Output.all(site.applied, specs_applied)
        notes.append(everything.apply(lambda _: note(commit | {resources.UPDATING: None})))
    ready = pulumi.Output.all(site.ready, *(each.ready for each in site.components.values()))
    pulumi.export("namespace", site.namespace)
    pulumi.export("registry", site.registry.address)
    return pulumi.Output.all(ready.apply(say_what_started), *notes)
