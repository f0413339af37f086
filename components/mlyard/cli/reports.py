"""Define the commands that report what would change, or what has drifted."""

import contextlib
import enum
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard.cli.deploy import PulumiArguments
from mlyard.cli.output import Format, FormatOption, StackOption, print_json, print_table, table
from mlyard.errors import MlyardError, RefusedError
from mlyard.tools.progress import say

if TYPE_CHECKING:
    from mlyard.impact.report import Report


class ReportFormat(enum.StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


ReportOption = Annotated[ReportFormat, typer.Option("--format", help="How to print.")]
ObjectsOption = Annotated[bool, typer.Option("--objects", help="In text, add the diff of the Kubernetes objects.")]


def diff(
    base: Annotated[str | None, typer.Option(help="A branch, tag or commit. By default, the main branch.")] = None,
    stack: Annotated[list[str] | None, typer.Option("--stack", "-s", help="Only this stack. By default, all.")] = None,
    objects: ObjectsOption = False,
    output: ReportOption = ReportFormat.TEXT,
) -> None:
    """Say what merging the working tree would start, restart, stop and cost. It needs no cluster and no secret."""
    from mlyard.impact import git_diff
    from mlyard.impact.report import Report
    from mlyard.repo import Repository

    try:
        report = git_diff.diff(Repository.current(), base, stack or [])
    except MlyardError as error:
        # A pull request's comment must not go on showing the push before.
        if output is not ReportFormat.TEXT:
            _print(Report(errors=str(error).splitlines()), output, objects)
        raise
    _print(report, output, objects)


def preview(
    flags: PulumiArguments = None,
    stack: StackOption = "local",
    objects: ObjectsOption = False,
    output: ReportOption = ReportFormat.TEXT,
) -> None:
    """Say what `up` would do to what is deployed now, with Pulumi's own preview. It changes and builds nothing."""
    from mlyard.operations import previews

    report, failure = previews.preview(stack, flags or [])
    _print(report, output, objects)
    if failure:
        raise failure


def drift(
    stack: StackOption = "local",
    repair: Annotated[bool, typer.Option("--repair", help="Put back what was deployed.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Name what was changed or deleted by hand since the last `up`, and exit 3 if anything was."""
    from mlyard.infra.engine import updates
    from mlyard.operations import connection, following

    api, deployed = connection.open_stack(stack)
    # A login that only reads cannot take a turn, and needs none.
    with following.turn(api, deployed) if repair else contextlib.nullcontext():
        found = [each.described() for each in updates.drift(api, connection.reading_engine(deployed), repair=repair)]
    if output is Format.JSON:
        print_json({"stack": stack, "drift": found, "repaired": repair and bool(found)})
    elif found:
        rows, deleted = [], {"field": "", "deployed": "exists", "live": "deleted"}
        for each in found:
            for field in each["fields"] or [deleted]:
                values = [field["deployed"] or "(none)", field["live"] or "(none)"]
                rows.append([each["spec"], f"{each['kind']} {each['name']}", field["field"], *values])
        print_table(table(["SPEC", "OBJECT", "FIELD", "DEPLOYED", "LIVE"], rows))
    if not found:
        say("No drift.")
    elif repair:
        lost = [each["name"] for each in found if each["deleted"] and each["kind"] == "PersistentVolumeClaim"]
        say(f"Repaired. These volumes are back, but empty: {', '.join(lost)}." if lost else "Repaired.")
    else:
        say(f"`mlyard drift --repair --stack {stack}` puts it back.")
        raise typer.Exit(RefusedError.exit_code)


def _print(report: "Report", output: ReportFormat, objects: bool) -> None:
    from mlyard.impact import formats

    if output is ReportFormat.JSON:
        print(report.as_json())
    else:
        print(formats.as_text(report, objects=objects) if output is ReportFormat.TEXT else formats.as_markdown(report))
