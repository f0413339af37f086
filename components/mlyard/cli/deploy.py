"""Define the commands that run the Pulumi engine."""

import enum
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard import startup
from mlyard.cli.output import Format, FormatOption, StackOption, YesOption, print_json, print_table, status_table
from mlyard.tools.progress import say

if TYPE_CHECKING:
    from mlyard.cluster.workloads.rows import Row
    from mlyard.infra.engine.locks import LockedError
    from mlyard.infra.engine.updates import TakesOver
    from mlyard.resolved import ResolvedStack


class Guard(enum.StrEnum):
    DIRTY = "dirty"
    OLDER = "older"
    NEW_CLUSTER = "new-cluster"


PulumiArguments = Annotated[list[str] | None, typer.Argument(metavar="[-- PULUMI_FLAG...]", show_default=False)]
AllowOption = Annotated[
    list[Guard] | None, typer.Option(help="Pass this guard. None that protects data can be passed.")
]
VerboseOption = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show Pulumi's own output, which otherwise goes to .mlyard/logs.")
]
FullOption = Annotated[bool, typer.Option("--full", help="Send every resource through Pulumi, changed or not.")]
_MOST_STEPS = 3
_DELETE_DATA = typer.Option("--delete-data", help="Also delete volumes, stored images and the record of runs.")


def up(
    flags: PulumiArguments = None,
    stack: StackOption = "local",
    allow: AllowOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = True,
    verbose: VerboseOption = False,
    full: FullOption = False,
) -> None:
    """Make the cluster match the files. It waits for servers, and never for jobs. A PULUMI_FLAG implies --verbose."""
    _update(stack, flags or [], allow or [], None, verbose=verbose, full=full)


def build(stack: StackOption = "local") -> None:
    """Build and push the images that the stack's registry lacks, with Docker, and deploy nothing."""
    from mlyard.operations import builds

    if not builds.push_missing(stack):
        say("The registry has every image.")


def recover(
    stack: StackOption = "local",
    allow: AllowOption = None,
    yes: YesOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Finish after an update was killed. It is `up`, but it also takes over a lock from another machine."""

    def takes_over(lock: "LockedError") -> bool:
        question = f"The stack is locked by {lock.holder}. Are you sure that this update is dead?"
        return yes or not sys.stdin.isatty() or typer.confirm(question, err=True)

    _update(stack, [], allow or [], takes_over, verbose=verbose, full=True)


def destroy(
    stack: StackOption = "local",
    delete_data: Annotated[bool, _DELETE_DATA] = False,
    yes: YesOption = False,
) -> None:
    """Stop and remove what the stack runs. Protected volumes, stored images and the record of runs stay."""
    from mlyard.infra.engine import updates
    from mlyard.operations import connection, following

    api, deployed = connection.open_stack(stack)
    if not yes and sys.stdin.isatty():
        data = "and delete all its data" if delete_data else "but keep its protected data"
        typer.confirm(f"Remove stack {stack} from {deployed.context}, {data}?", abort=True, err=True)
    with following.turn(api, deployed):
        updates.destroy(api, connection.engine_of(deployed), deployed, delete_data=delete_data)
        following.forget(api, deployed)
    if not delete_data:
        say("Kept: protected volumes, stored images and the record of runs. `--delete-data` deletes them too.")


def env(stack: StackOption = "local", output: FormatOption = Format.TEXT) -> None:
    """Print exports that point plain pulumi and kubectl at the stack: eval "$(mlyard env)"."""
    from mlyard.cluster import kubectl
    from mlyard.infra import engine
    from mlyard.operations import connection

    _, deployed = connection.open_stack(stack)
    variables = connection.cluster_variables(deployed) | connection.engine_of(deployed).environment()
    variables["KUBECONFIG"] = kubectl.kubeconfig_for(deployed, engine.work_folder(deployed) / f"kubeconfig-{stack}")
    variables[engine.SHELL_STACK] = stack
    if output is Format.JSON:
        print_json(variables)
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def _update(
    name: str, flags: list[str], allow: list[Guard], takes_over: "TakesOver | None", *, verbose: bool, full: bool
) -> None:
    from mlyard.cluster.workloads import status
    from mlyard.infra.engine import updates
    from mlyard.infra.guards import commits
    from mlyard.operations import connection, following

    # The state and the cluster's lists are many objects, and all are needed until the end.
    startup.collect_garbage_rarely(1_000_000)
    if allow:
        # The program runs the guards again, for the sake of plain `pulumi up`.
        os.environ[commits.ALLOW] = ",".join(allow)
    api, stack = connection.ready_to_deploy(name, set_egress=True)
    following.prepare(stack, connection.reading_engine(stack))
    with following.turn(api, stack, takes_over) as takes_over:
        seen = updates.up(api, connection.engine_of(stack), stack, flags, takes_over, verbose=verbose, full=full)
        if not (stack.settings.source or flags):
            following.forget(api, stack)
    rows = status.rows(api, stack, here=seen)
    if rows:
        print_table(status_table(rows))
    _say_what_next(stack, rows)


def _say_what_next(stack: "ResolvedStack", rows: list["Row"]) -> None:
    from mlyard.api import Phase

    steps = {"updates": "see what has come of each commit"} if stack.settings.source else {}
    tuners = [row.name for row in rows if row.category == "experiments"]
    jobs = [row for row in rows if row.run_id and row.name not in tuners]
    if failed := next((row.name for row in jobs if row.state == Phase.FAILED), None):
        steps[f"status {failed}"] = "see why it failed"
    if job := next((row.name for row in jobs if row.name in stack.specs and not row.settled), None):
        steps[f"logs {job} --follow"] = "watch the job"
    apps = {name: each.spec.reachable_services for name, each in stack.specs.items() if not each.spec.ends}
    if served := next(((app, name) for app, its in apps.items() for name, each in its.items() if each.ports), None):
        target = "/".join(served) if len(apps[served[0]]) > 1 else served[0]
        steps[f"open {target}"] = "reach the server from this machine"
    steps |= {f"experiment results {name}": "see its trials" for name in tuners[:1]}
    if failed and failed not in stack.specs:
        steps[f"clear {failed}"] = "remove it from this list"
    if job:
        steps[f"wait {job}"] = "exit 0 once it has succeeded"
    steps = dict(list(steps.items())[: _MOST_STEPS - 1])
    steps |= {"ui": "follow all of it in a browser"} if rows else {"new job NAME": "write your first spec"}
    option = "" if stack.name == "local" else f" --stack {stack.name}"
    say("\nNext:")
    if not shutil.which("mlyard") and (activate := Path(sys.executable).with_name("activate")).exists():
        say(f"  source {shlex.quote(os.path.relpath(activate))}")
    for command, purpose in steps.items():
        say(f"  mlyard {command + option:<32} # {purpose}")
