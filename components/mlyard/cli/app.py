"""Put the commands together as `mlyard`."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from mlyard import startup
from mlyard.cli import (
    copying,
    deploy,
    editing,
    examples,
    experiment,
    files,
    jobs,
    live,
    reconcile,
    reports,
    sandbox,
    secrets,
    ui,
    workflows,
)
from mlyard.errors import MlyardError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    *(files.init, files.new, files.validate, files.render, files.import_file, files.schema, files.catalog),
    *(reports.diff, editing.set_fields, editing.resize, editing.rerun, editing.promote, workflows.workflows),
    *(deploy.up, deploy.build, reports.preview, reports.drift, deploy.recover, deploy.destroy, deploy.env),
    *(reconcile.reconcile, reconcile.updates, reconcile.suspend, reconcile.resume),
    *(live.status, live.gpus, live.logs, live.wait, live.open_port, live.shell, ui.ui, live.doctor),
    *(jobs.submit, jobs.cancel, jobs.retry, jobs.trigger, jobs.clear, copying.ls, copying.cp),
):
    app.command({"open_port": "open", "set_fields": "set", "import_file": "import"}.get(command.__name__))(command)
# Otherwise -1 would be taken for an option.
app.command(context_settings={"ignore_unknown_options": True})(editing.scale)
_GROUPS = {
    "experiment": experiment.app,
    "github": workflows.github_app,
    "gitlab": workflows.gitlab_app,
    "sandbox": sandbox.app,
    "secret": secrets.app,
}
for name, group in _GROUPS.items():
    app.add_typer(group, name=name)
for prefix, group in {"": app, **{f"{name} ": group for name, group in _GROUPS.items()}}.items():
    for each in group.registered_commands:
        each.epilog = examples.epilog(prefix + (each.name or getattr(each.callback, "__name__", "")))


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print(f"mlyard {importlib.metadata.version('mlyard')}")
        raise typer.Exit


@app.callback()
def _mlyard(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """An ML platform on Kubernetes, run from one Git repository."""


def main() -> None:
    startup.collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Specs and logs hold any text, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    # Unwinding ends the port forwards that a command has started.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="mlyard")
    except MlyardError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"{os.fsdecode(error.filename or 'mlyard')}: {error.strerror or error}", file=sys.stderr)
        sys.exit(1)
