"""Commands that run the Pulumi engine."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard.cli.output import Format, FormatOption, StackOption, print_json, print_table, status_table
from mlyard.tools.process import say

if TYPE_CHECKING:
    from mlyard.cluster.api import Api
    from mlyard.cluster.status import Row
    from mlyard.repo import ResolvedStack
    from mlyard.spec.resources import Object

PulumiArguments = Annotated[list[str] | None, typer.Argument(metavar="[-- PULUMI_FLAG...]", show_default=False)]


def up(
    flags: PulumiArguments = None,
    stack: StackOption = "local",
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = True,
) -> None:
    """Make the cluster match the files. It waits for servers, and never for jobs."""
    from mlyard.cli import connection
    from mlyard.cluster import rollouts, status

    api, resolved, objects = _checked(stack)
    connection.engine_of(resolved).run("up", "--yes", "--skip-preview", "--suppress-outputs", *flags or ())
    if not any(flag.startswith(("--target", "-t", "--exclude")) for flag in flags or ()):
        rollouts.Watch(api).wait(rollouts.workloads(objects))
    rows = status.rows(api, resolved)
    if rows:
        print_table(status_table(rows))
    _say_what_next(resolved, rows)


def preview(flags: PulumiArguments = None, stack: StackOption = "local", output: FormatOption = Format.TEXT) -> None:
    """Show what `up` would change, and build nothing."""
    from mlyard.cli import connection

    _, resolved, _ = _checked(stack)
    as_json = ["--json"] if output is Format.JSON else []
    connection.engine_of(resolved).run("preview", *as_json, *flags or (), is_data=True)


def destroy(
    stack: StackOption = "local",
    delete_data: Annotated[
        bool, typer.Option("--delete-data", help="Also delete volumes, stored images and the record of runs.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")] = False,
) -> None:
    """Stop and remove what the stack runs. Protected volumes, stored images and the record of runs stay."""
    from mlyard.cli import connection
    from mlyard.infra import guards

    api, deployed = connection.open_stack(stack)
    guards.check_destroy(api, deployed)
    if not yes and sys.stdin.isatty():
        data = "and delete all its data" if delete_data else "but keep its protected data"
        typer.confirm(f"Remove stack {stack} from {deployed.context}, {data}?", abort=True, err=True)
    protected = "--ignore-protect" if delete_data else "--exclude-protected"
    connection.engine_of(deployed).run("destroy", "--yes", "--skip-preview", protected)
    if not delete_data:
        say("Kept: protected volumes, stored images and the record of runs. `--delete-data` deletes them too.")


def env(stack: StackOption = "local", output: FormatOption = Format.TEXT) -> None:
    """Print exports that point plain pulumi and kubectl at the stack: eval "$(mlyard env)"."""
    from mlyard.cli import connection
    from mlyard.cluster import kubectl
    from mlyard.infra import engine

    _, deployed = connection.open_stack(stack)
    variables = connection.cluster_variables(deployed) | connection.engine_of(deployed).environment()
    variables["KUBECONFIG"] = kubectl.kubeconfig_for(deployed, engine.work_folder(deployed) / f"kubeconfig-{stack}")
    variables[engine.SHELL_STACK] = stack
    if output is Format.JSON:
        print_json(variables)
    else:
        print("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


def _checked(name: str) -> tuple["Api", "ResolvedStack", list["Object"]]:
    """Run the program's own checks first, where a failure gets its exit code and is not buried in Pulumi's output."""
    from mlyard import render
    from mlyard.cli import connection
    from mlyard.infra import engine, guards
    from mlyard.repo import Repository
    from mlyard.sandbox import lifecycle, preflight
    from mlyard.sandbox.layout import Sandbox
    from mlyard.tools import catalog

    engine.check_shell(name)
    stack = Repository.current().resolve(name)
    for warning in stack.warnings:
        say(str(warning))
    on_sandbox = stack.settings.cluster.sandbox
    if on_sandbox:
        preflight.check(Sandbox.of(stack.root))
    else:
        connection.connect(stack).version()
    for tool in catalog.FOR_THE_ENGINE:
        tool.install()
    if on_sandbox:
        lifecycle.start(Sandbox.of(stack.root), stack.pools.values())
    api = connection.connect(stack)
    stack = engine.as_deployed(stack)
    objects = render.objects(stack)
    guards.check(api, stack, objects)
    return api, stack, objects


def _say_what_next(stack: "ResolvedStack", rows: list["Row"]) -> None:
    from mlyard import spec

    steps: dict[str, str] = {}
    if job := next((row.name for row in rows if row.run_id), None):
        steps |= {f"logs {job} --follow": "watch the job", f"wait {job}": "exit 0 once it has succeeded"}
    apps = (each.spec for each in stack.specs.values() if isinstance(each.spec, spec.App))
    if served := next(((app, name) for app in apps for name, each in app.services.items() if each.ports), None):
        app, service = served
        steps[f"open {app.name}" + f"/{service}" * (len(app.services) > 1)] = "reach the server from this machine"
    steps |= {"status --watch": "follow all of it"} if rows else {"new job NAME": "write your first spec"}
    option = "" if stack.name == "local" else f" --stack {stack.name}"
    say("\nNext:")
    if not shutil.which("mlyard") and (activate := Path(sys.executable).with_name("activate")).exists():
        say(f"  source {shlex.quote(os.path.relpath(activate))}")
    for command, purpose in steps.items():
        say(f"  mlyard {command + option:<32} # {purpose}")
