"""Print data as text or JSON, and define the options that many commands share."""

import datetime
import enum
import json
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard.text import blanked

if TYPE_CHECKING:
    from rich.table import Table

    from mlyard.cluster.workloads.rows import Row
    from mlyard.cluster.workloads.runs import PastRun


class Format(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


StackOption = Annotated[str, typer.Option("--stack", "-s", help="The stack.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask at a terminal.")]
RunOption = Annotated[str | None, typer.Option(help="The ID of an earlier run, from `mlyard status NAME`.")]
BrowserOption = Annotated[bool, typer.Option(help="At a desktop's terminal, also open the URL.")]

_METRIC_COLUMNS = 6
_COLOURS = {
    **dict.fromkeys(("Ready", "Succeeded", "ok"), "green"),
    **dict.fromkeys(("Failing", "Failed", "Cancelled", "Blocked", "Missing", "problem"), "red"),
    **dict.fromkeys(("Starting", "Waiting", "Pending", "Incomplete"), "yellow"),
}


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> "Table":
    from rich.table import Column, Table
    from rich.text import Text

    made = Table(*(Column(Text(blanked(heading)), overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        # Text keeps users' brackets from being read as markup, and their escape codes from the terminal.
        made.add_row(*(Text(blanked(cell), _COLOURS.get(cell, "")) for cell in row))
    return made


def status_table(rows: Iterable["Row"]) -> "Table":
    cells = ([it.name, it.kind, it.version or "", _commit(it.commit, it.pinned), it.state, it.detail] for it in rows)
    return table(["NAME", "KIND", "VERSION", "COMMIT", "STATE", "DETAIL"], cells)


def print_details(row: "Row") -> None:
    """Print the last lines of what failed, its endpoints, and a job's runs."""
    for line in ["", *row.output.strip().splitlines()] if row.output else ():
        print(line and f"  | {blanked(line)}")
    if row.endpoints:
        print()
        ways = ([it.title, it.url, f"mlyard open {row.name}/{it.service} --port {it.port}"] for it in row.endpoints)
        print_table(table(["ENDPOINT", "URL", "FROM HERE"], ways))
    cells = []
    for run in row.history:
        cost = [str(datetime.timedelta(seconds=run.seconds)), f"{run.gpu_hours:.2f}"]
        cells.append([run.run_id, _commit(run.commit), run.outcome, run.started_at or "", *cost, run.reason])
    if cells:
        print()
        print_table(table(["RUN", "COMMIT", "OUTCOME", "STARTED", "DURATION", "GPU-HOURS", "REASON"], cells))
    _print_results([run for run in row.history if run.has_details])


def _print_results(history: Sequence["PastRun"]) -> None:
    """Print the runs one under another, with a column for each metric, so that they can be compared."""
    from mlyard.cluster.workloads import runs

    if not history:
        return
    names = runs.metric_names(history)
    groups = [names[start : start + _METRIC_COLUMNS] for start in range(0, len(names), _METRIC_COLUMNS)]
    for group in groups:
        figures = ([run.run_id, *(runs.figure(run.metrics.get(name)) for name in group)] for run in history)
        print()
        print_table(table(["RUN", *group], figures))
    print()
    inputs = ([run.run_id, shlex.join(run.arguments), run.folder or ""] for run in history)
    print_table(table(["RUN", "ARGUMENTS", "FOLDER"], inputs))
    for run in history:
        if run.result_problem:
            print(f"\nThe result file of run {run.run_id}: {blanked(run.result_problem)}")


def _commit(written: str | None, pinned: bool = False) -> str:
    from mlyard.content import git

    return f"{git.described(written)} (pinned)" if pinned else git.described(written)


def print_url(url: str, *, browser: bool, output: Format = Format.TEXT) -> None:
    print(json.dumps({"url": url}) if output is Format.JSON else url, flush=True)
    print("Press Ctrl-C to stop.", file=sys.stderr)
    if browser and sys.stdout.isatty() and (sys.platform == "darwin" or "DISPLAY" in os.environ):
        typer.launch(url)


def print_table(made: "Table") -> None:
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    console = Console()
    if console.is_terminal:
        console.print(made)
        return
    # In a pipe, a row stays on one line. That needs none of rich's layout, which is slow for hundreds of rows.
    columns = [[str(cell) for cell in (column.header, *column.cells)] for column in made.columns]
    widths = [max(map(cell_len, column)) for column in columns]
    lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in zip(*columns, strict=True))
    print("\n".join(lines), flush=True)
