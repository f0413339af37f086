"""Do by hand what a stack's reconciler must not get in the way of."""

import contextlib
import json
import time
from collections.abc import Iterator

from mlyard.api import resources
from mlyard.api.updates import Suspension, Update
from mlyard.cluster import following
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import runs
from mlyard.content import git
from mlyard.errors import MlyardError, RefusedError
from mlyard.infra.engine import Engine, turns
from mlyard.infra.engine.locks import LockedError
from mlyard.infra.engine.updates import TakesOver
from mlyard.model import images
from mlyard.model.source import OWN_REPOSITORY
from mlyard.resolved import Stack
from mlyard.sandbox import lifecycle, sharing
from mlyard.sandbox.layout import Sandbox
from mlyard.tools import cache, catalog, process
from mlyard.tools.progress import say


@contextlib.contextmanager
def turn(api: Api, stack: Stack, takes_over: TakesOver | None = None) -> Iterator[TakesOver | None]:
    """Keep the stack's reconciler waiting, if it has one. Yield what decides on a lock that Pulumi finds."""
    if not (stack.settings.source or following.has_a_record(api, stack.namespace)):
        yield takes_over
        return

    def also_from_a_reconciler(lock: LockedError) -> bool:
        return turns.is_of_a_dead_reconciler(api, lock) or bool(takes_over and takes_over(lock))

    with turns.taken(api, stack.namespace):
        yield also_from_a_reconciler


def prepare(stack: Stack, engine: Engine) -> None:
    """See to it that the reconciler which `up` is about to deploy will share its state."""
    if not (source := stack.settings.source):
        return
    if stack.settings.backend:
        _check_backend(stack, stack.settings.backend, engine)
    if stack.settings.cluster.sandbox and source.in_cluster:
        sandbox, folders = Sandbox.of(stack.root), {"cache": cache.root()}
        history = git.History(stack.root)
        if source.git == OWN_REPOSITORY and history.top():
            folders["repository"] = history.common_folder()
        sharing.share(sandbox, stack.namespace, folders)
        # Only this machine can add a stand-in, and any later commit may ship code.
        lifecycle.add_images(sandbox, [images.BUSYBOX])


def _check_backend(stack: Stack, wanted: str, engine: Engine) -> None:
    used = engine.backend
    if not used:
        who = process.run(catalog.PULUMI.program, "whoami", "--json", env=engine.environment(), cwd=stack.root)
        used = json.loads(who).get("url", "")
    # For Pulumi Cloud, `whoami` gives its console. A query holds only the way to a bucket, which may differ.
    if not (used.startswith("http") and wanted.startswith("http")) and _bucket(used) != _bucket(wanted):
        fault = f"the reconciler of stack {stack.name} keeps its state in {_bucket(wanted)}, and this shell elsewhere"
        raise RefusedError.because([f"{fault}. Set PULUMI_BACKEND_URL to it, or correct the stack file."])


def _bucket(backend: str) -> str:
    return backend.partition("?")[0].rstrip("/")


def forget(api: Api, stack: Stack) -> None:
    following.forget(api, stack.namespace)


def progress(api: Api, stack: Stack) -> following.Following:
    if found := following.of_stack(api, stack):
        return found
    raise MlyardError(f"Stack {stack.name} follows no branch. Add `mlyard:source: {{git: URL}}` to its file.")


def outcome_of(api: Api, stack: Stack, ref: str) -> Update:
    """Wait for the update that answers for a commit: its own, or that of a newer one which took its place."""
    history, said = git.History(stack.root), ""
    if (commit := history.commit(ref)) is None:
        raise MlyardError(f"Cannot wait: {history.why_missing(ref)}.")
    while True:
        now = progress(api, stack)
        update = next((it for it in now.record.updates if commit == it.commit or commit in it.skipped), None)
        if update and not update.outcome.is_pending:
            return update
        if now.suspension:
            raise RefusedError(now.troubles()[0])
        unseen = f"Waiting for the reconciler to find {git.short(commit)} on {now.record.branch} ..."
        if (line := f"{update.outcome} {git.short(commit)} ... {update.headline}" if update else unseen) != said:
            say((said := line).strip())
        time.sleep(1)


def suspend(api: Api, stack: Stack, reason: str) -> None:
    """Return once no update is going on."""
    _check_it_follows(api, stack)
    following.suspend(api, stack.namespace, Suspension(by=runs.user(api), since=resources.now(), reason=reason))
    with turns.taken(api, stack.namespace):
        pass


def resume(api: Api, stack: Stack) -> following.Following:
    _check_it_follows(api, stack)
    following.suspend(api, stack.namespace, None)
    # What was edited during the incident is looked for at once.
    following.edit(api, stack.namespace, lambda record: record.but(drift_checked_at=None))
    return following.read(api, stack.namespace)


def _check_it_follows(api: Api, stack: Stack) -> None:
    if following.has_a_record(api, stack.namespace):
        return
    if not (stack.settings.source and api.get("Namespace", stack.namespace)):
        fix = "Add `mlyard:source` to its file, and run `mlyard up`."
        raise MlyardError(f"Stack {stack.name} follows no branch yet. {fix}")
