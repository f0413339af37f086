"""Define the commands for a stack that follows a branch."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard.cli.output import Format, FormatOption, StackOption, print_json, print_table, table
from mlyard.errors import MlyardError, RefusedError
from mlyard.text import blanked
from mlyard.tools.progress import say

if TYPE_CHECKING:
    from mlyard.api.updates import Update
    from mlyard.cluster.following import Following

_ONCE = typer.Option("--once", help="Make one pass. Exit 0 if the newest commit is then deployed.")
_WAIT = typer.Option("--wait", help="Wait for what comes of COMMIT, or else of this clone's. Exit 0 if it is deployed.")
_UPDATES_IN_STATUS = 3


def reconcile(stack: StackOption = "local", once: Annotated[bool, _ONCE] = False) -> None:
    """Keep the stack on the branch that its mlyard:source names, from this machine."""
    from mlyard.reconciler import elsewhere

    with elsewhere.loop_of(stack) as loop:
        if not once:
            signal.signal(signal.SIGTERM, lambda *_: loop.stopping.set())
            loop.run()
            return
        loop.once(retry_now=True)
        now = loop.read()
    if now.suspension:
        raise RefusedError(now.troubles()[0])
    say(_progress(now))
    raise typer.Exit(_exit_code(now.record.last))


def suspend(
    stack: StackOption = "local",
    reason: Annotated[str, typer.Option(help="Why, for whoever runs `status`.")] = "",
) -> None:
    """Hold the stack's reconciler: it deploys nothing and repairs no drift. An update that is going on ends first."""
    from mlyard.operations import connection, following

    following.suspend(*connection.open_stack(stack), reason)
    say(f"Suspended. `mlyard up` may now deploy any commit. `mlyard resume --stack {stack}` ends this.")


def resume(stack: StackOption = "local") -> None:
    """Let the stack's reconciler go on, from the branch's newest commit."""
    from mlyard.operations import connection, following

    say(f"Resumed. {_progress(following.resume(*connection.open_stack(stack)))}")


def updates(
    commit: Annotated[str | None, typer.Argument(help="Show this one's effects and its log.")] = None,
    stack: StackOption = "local",
    output: FormatOption = Format.TEXT,
    wait: Annotated[bool, _WAIT] = False,
) -> None:
    """List the last commits that the stack's reconciler has tried."""
    from mlyard.operations import connection, following

    api, deployed = connection.open_stack(stack)
    if wait:
        commit = following.outcome_of(api, deployed, commit or "HEAD").commit
    now = following.progress(api, deployed)
    chosen = [each for each in now.record.updates if each.commit.startswith(commit or "")]
    if commit and not chosen:
        raise MlyardError(f"No recent update is of a commit {commit!r}. `mlyard updates --stack {stack}` lists them.")
    if output is Format.JSON:
        print_json(now.as_json(chosen))
    elif commit:
        _print_whole(chosen[0])
    else:
        print_following(now, len(chosen))
    if wait:
        raise typer.Exit(_exit_code(chosen[0]))


def _exit_code(update: "Update | None") -> int:
    from mlyard.api.updates import Outcome

    codes = {Outcome.DEPLOYED: 0, Outcome.REFUSED: RefusedError.exit_code}
    return codes.get(update.outcome, 1) if update else 1


def print_following(now: "Following", most_updates: int = _UPDATES_IN_STATUS) -> None:
    from mlyard.api import resources
    from mlyard.content import git

    print(_progress(now))
    for trouble in now.troubles():
        print(f"! {blanked(trouble)}")
    rows = [
        [git.short(each.commit), each.outcome, resources.stamp(each.started_at), each.subject, each.headline]
        for each in now.record.updates[:most_updates]
    ]
    if rows:
        print_table(table(["COMMIT", "OUTCOME", "STARTED", "SUBJECT", "DETAIL"], rows))


def _progress(now: "Following") -> str:
    from mlyard.content import git

    wanted, deployed = git.described(now.record.wanted) or "not known", git.described(now.deployed) or "none"
    return f"Follows {blanked(now.record.branch)}. Wanted: {wanted}. Deployed: {deployed}."


def _print_whole(update: "Update") -> None:
    parts = [f"{update.commit} {update.subject}", f"{update.outcome}: {update.message}", "\n".join(update.effects)]
    for line in "\n\n".join(filter(None, [*parts, update.log])).splitlines():
        print(blanked(line))
