"""Update or destroy a stack, one update at a time, even after an update that was killed."""

import functools
import json
import os
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from mlyard import render
from mlyard.api import resources
from mlyard.cluster import drift as drifts
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.drift import Drift
from mlyard.cluster.nodes import gpus
from mlyard.cluster.nodes.usage import Usage
from mlyard.cluster.workloads import rollouts
from mlyard.errors import MlyardError, RefusedError
from mlyard.infra import guards
from mlyard.infra.engine import Engine, autoscaling, events, marks, plans, recovery, scopes
from mlyard.infra.engine.locks import LockedError
from mlyard.infra.engine.state import State
from mlyard.infra.guards import commits
from mlyard.infra.guards.change import Change, applied
from mlyard.infra.names import OURS
from mlyard.render import addons
from mlyard.repo.scaffolding import scaffold
from mlyard.resolved import ResolvedStack, Stack
from mlyard.text import some
from mlyard.tools import progress
from mlyard.tools.progress import say

TakesOver = Callable[[LockedError], bool]

# Below this many changed objects, checkpoints cost less than a second, unless the state is large.
_FEW_CHANGES, _FEW_OBJECTS = 20, 200
_SECONDS_TO_VANISH = 180
_SECONDS_TO_ADVERTISE = 20
TUNING = {
    # A step mostly waits for the API server, and Pulumi's default is only four for each CPU.
    "PULUMI_PARALLEL": "32",
    "PULUMI_K8S_CLIENT_QPS": "200",
    "PULUMI_K8S_CLIENT_BURST": "400",
    # At Go's default of 100, a fifth of Pulumi's time goes into collecting garbage.
    "GOGC": "300",
}
_YES = ("--yes", "--skip-preview", "--suppress-outputs")


def up(
    api: Api,
    engine: Engine,
    stack: ResolvedStack,
    flags: Sequence[str],
    takes_over: TakesOver | None,
    *,
    verbose: bool = False,
    full: bool = False,
) -> rollouts.Snapshot | None:
    """Guard, recover, update and wait. `takes_over` decides on a lock whose owner may be on another machine.

    Unless `full` is set, Pulumi gets only the specs that changed, where that is known to be enough. Return what
    the wait last saw of the stack's namespace.
    """
    objects = render.objects(stack)
    changed_pools: set[str] = set()

    def attempt(stage: progress.Stage | None) -> str:
        commits.check(api, stack)
        state = engine.state()
        if commits.is_allowed("new-cluster") and guards.other_cluster(api, state):
            state = _forget(engine, state)
        change = _once_deletions_end(lambda: guards.check(api, stack, objects, state))
        changed_pools.update(name for kind, _, name in change.edited if kind == "Pool")
        if flags or not plans.is_possible(stack):
            return _update(engine, change, flags, None, stage)
        return _update_by_plan(api, engine, change, stage, full=full)

    def quiet_attempt() -> None:
        with progress.stage(f"Deploying stack {stack.name}") as stage:
            stage.title = f"Deployed stack {stack.name}: {attempt(stage)}"

    engine.ask_for_the_passphrase()
    # Many of Pulumi's flags are about its output, and one puts secrets there, which no log may hold.
    _with_lock(engine, functools.partial(attempt, None) if verbose or flags else quiet_attempt, takes_over)
    if any(flag.startswith(("--target", "-t", "--exclude")) for flag in flags):
        return None
    watch = rollouts.Watch(api)
    _wait_for_servers(watch, [*rollouts.workloads(objects), *rollouts.of_add_ons(addons.releases(stack))])
    _wait_for_advertised_gpus(api, changed_pools)
    return watch.snapshots.get(stack.namespace)


def _update_by_plan(api: Api, engine: Engine, change: Change, stage: progress.Stage | None, *, full: bool) -> str:
    stack, commit, claim = change.stack, commits.describe(change.stack), marks.new_claim()
    noted = resources.annotations_of(change.live.get(("Namespace", None, stack.namespace), {"metadata": {}}))
    mark = noted.get(marks.MARK)
    is_settled = mark == marks.of(stack, change.state) and resources.UPDATING not in noted
    scope = scopes.choose(api, change) if is_settled and not full else None
    if scope and not scope.targets:
        if not marks.note_if(api, stack, mark, commit | {resources.APPLYING: commit[resources.COMMIT]}):
            raise MlyardError(marks.OVERTAKEN)
        return events.NO_CHANGES
    # A full update needs no claim yet, and its namespace may not exist. Its program makes the claim.
    if not marks.note_if(api, stack, mark, {marks.MARK: claim}) and scope:
        raise MlyardError(marks.OVERTAKEN)
    summary = _update(engine, change, *plans.Plan(stack, commit, claim, scope).for_pulumi(), stage)
    marks.note_if(api, stack, claim, {marks.MARK: marks.of(stack, engine.state())})
    return summary


def _update(
    engine: Engine, change: Change, flags: Sequence[str], plan: Path | None, stage: progress.Stage | None
) -> str:
    _refresh(engine, change.state, recovery.misrecorded(change), stage)
    skip = {"PULUMI_SKIP_CHECKPOINTS": "true"} if _needs_no_checkpoints(engine, change) else {}
    tuning = {name: os.environ.get(name, value) for name, value in TUNING.items()}
    return engine.run("up", *_YES, *flags, env=skip | tuning, stage=stage, plan=plan)


def _wait_for_servers(watch: rollouts.Watch, workloads: Collection[rollouts.Workload]) -> None:
    """Wait for those that the program did not, because they needed the room that a deletion has made."""
    if pending := watch.pending(workloads):
        with progress.stage("Starting servers") as stage:
            names = some(each.name for each in pending)
            while pending:
                stage.note(rollouts.described(pending))
                time.sleep(rollouts.POLL_SECONDS)
                pending = watch.pending(pending)
            stage.title = f"Servers ready: {names}"


def _wait_for_advertised_gpus(api: Api, pools: Collection[str]) -> None:
    """Give nodes a few seconds to report their plugin's devices. `status` tells of one that stays wrong."""
    deadline = time.monotonic() + _SECONDS_TO_ADVERTISE
    while pools and time.monotonic() < deadline:
        now = Usage(api)
        if not any(list(gpus.mismatches(now, each)) for each in pools):
            return
        time.sleep(0.5)


def destroy(api: Api, engine: Engine, stack: Stack, *, delete_data: bool) -> None:
    def attempt() -> None:
        state = engine.state()
        guards.check_destroy(api, stack, state)
        autoscaling.stop(api, api.list("ScaledObject", stack.namespace, stack.labels))
        engine.run("destroy", *_YES, "--ignore-protect" if delete_data else "--exclude-protected")

    _with_lock(engine, attempt, None)
    commits.forget(api, stack)
    if stack.settings.cluster.platform:
        recovery.remove_revived_roles(api)


def drift(api: Api, engine: Engine, *, repair: bool) -> list[Drift]:
    """Compare the cluster with Pulumi's state, and not with the files: work that is not deployed yet is no drift."""
    with engine.turn():
        state = engine.state(secrets=True) if engine.exists() else State()
        if elsewhere := guards.other_cluster(api, state):
            raise RefusedError.because([elsewhere])
        deployed = [(each.declared, each.seen) for each in state.objects.values()]
        try:
            found = list(drifts.find(api, deployed))
        except ApiError as error:
            if not error.is_denied:
                raise
            found = list(drifts.find(api, [each for each in deployed if each[0]["kind"] != "Secret"]))
            say("This login may not read Secrets, so they are not compared.")
        for each in found:
            # Putting back what the state says could undo an update, and rerun a job.
            if each.live and applied(each.live) not in (None, applied(each.declared)):
                raise MlyardError("An update is going on, or was cut off. Let it end, or run `mlyard recover`.")
        for each in found if repair else ():
            drifts.repair(api, each)
        return found


def _with_lock(engine: Engine, attempt: Callable[[], object], takes_over: TakesOver | None) -> None:
    with engine.turn():
        while True:
            try:
                attempt()
                return
            except LockedError as lock:
                _wait_for_lock(engine, lock, takes_over)
            except MlyardError as error:
                # The program can pass on only the text of an error.
                if not str(error).endswith(marks.OVERTAKEN):
                    raise
                say(f"{marks.OVERTAKEN} Starting again ...")


def _wait_for_lock(engine: Engine, lock: LockedError, takes_over: TakesOver | None) -> None:
    if any(owner.is_alive for owner in lock.owners):
        say(f"Waiting for the update of {lock.holder} ...")
        while any(owner.is_alive for owner in lock.owners):
            time.sleep(0.5)
        return
    is_dead = bool(lock.owners) and all(owner.is_alive is False for owner in lock.owners)
    if not is_dead and not (takes_over and takes_over(lock)):
        raise lock
    say(f"Removing the lock of {lock.holder}.")
    engine.quietly("cancel", "--yes")


def _once_deletions_end(check: Callable[[], Change]) -> Change:
    """Repeat the check until no wanted object is being deleted. A write to one would succeed, and be lost."""
    deadline, said = time.monotonic() + _SECONDS_TO_VANISH, ""
    while True:
        change = check()
        leaving = [live for live, wanted in change.own() if wanted and resources.is_leaving(live) and applied(live)]
        if not (names := ", ".join(f"{obj['kind']} {obj['metadata']['name']}" for obj in leaving)):
            return change
        if time.monotonic() > deadline:
            raise MlyardError(f"{names} cannot be made again while still being deleted. Stop the pods that use it.")
        if names != said:
            say(f"Waiting for the deletion of {(said := names)} to end ...")
        time.sleep(1)


def _refresh(engine: Engine, state: State, urns: list[str], stage: progress.Stage | None) -> None:
    if not (urns or state.pending):
        return
    say("Pulumi's state and the cluster disagree, after an interrupted update or a deletion by hand. Refreshing ...")
    # Our objects have fixed names, so the next create adopts them. Of anyone else's, only Pulumi's warning tells.
    clear = ["--clear-pending-creates"] if all(OURS in urn for urn in state.pending) else []
    namespace = [each.urn for key, each in state.objects.items() if key[0] == "Namespace"]
    targets = [f"--target={urn}" for urn in urns or namespace] if len(urns) <= scopes.MOST_TARGETS else []
    # A refresh only reads the cluster, so one that is lost can be done again.
    engine.run("refresh", *_YES, *clear, *targets, env={"PULUMI_SKIP_CHECKPOINTS": "true"}, stage=stage)


def _needs_no_checkpoints(engine: Engine, change: Change) -> bool:
    """Say whether checkpoints would be slow, and all that the update makes can be found again after a crash.

    That rules out a program with resources of its own, and the `pulumi` builder, which would push its tags twice,
    and the GPU Operator, whose release no sweep could remove.
    """
    stack = change.stack
    return (
        (change.size > _FEW_CHANGES or len(change.state.objects) > _FEW_OBJECTS)
        and stack.settings.images.builder != "pulumi"
        and all(each.name != resources.GPU_OPERATOR for each in addons.releases(stack))
        and engine.backend.startswith(("file:", "s3:"))
        and scaffold.has_stock_program(stack.root)
    )


def _forget(engine: Engine, state: State) -> State:
    say("Forgetting what the stack had on its old cluster. Nothing there is touched.")
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(state.without_ours(), file)
        file.flush()
        engine.quietly("stack", "import", "--file", file.name)
    return engine.state()
