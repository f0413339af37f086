"""Commands that say what would change, or what has."""

import enum
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard.cli.deploy import PulumiArguments
from mlyard.cli.output import Format, FormatOption, StackOption, print_json, print_table, table
from mlyard.errors import MlyardError, RefusedError
from mlyard.tools.process import say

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
    from mlyard.impact import bases
    from mlyard.impact.report import Report
    from mlyard.repo import Repository

    try:
        report = bases.diff(Repository.current(), base, stack or [])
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
    from mlyard import render
    from mlyard.cli import connection
    from mlyard.cluster import status
    from mlyard.impact.report import Report
    from mlyard.infra import commits, guards, previews
    from mlyard.infra.change import Change
    from mlyard.repo import git

    api, resolved = connection.ready_to_deploy(stack)
    engine = connection.engine_of(resolved)
    change = Change.read(api, resolved, render.objects(resolved), engine.state())
    refusals, report = guards.refusals(api, change), previews.report(api, change)
    # Previewing uncommitted work is the usual thing, so these two guards only get a mention.
    warnings = [f"up refuses: {each}" for each in (*refusals, *commits.refusals(api, resolved))]
    report = report.model_copy(update={"notes": warnings + report.notes})
    commit = status.deployed_commit(api, resolved)
    failure: MlyardError | None = RefusedError.because(refusals) if refusals else None
    pulumi = ""
    if not failure:
        try:
            pulumi = engine.quietly(
                "preview", "--color=never", "--suppress-progress", "--suppress-outputs", *flags or ()
            )
        except MlyardError as error:
            failure, pulumi = error, str(error)
    base = f"what {stack} has deployed" + (f", from {git.described(commit)}" if commit else "")
    _print(Report(base=base, stacks=[report], pulumi=pulumi), output, objects)
    if failure:
        raise failure


def drift(
    stack: StackOption = "local",
    repair: Annotated[bool, typer.Option("--repair", help="Put back what was deployed.")] = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Name what was changed or deleted by hand since the last `up`, and exit 3 if anything was."""
    from mlyard.cli import connection
    from mlyard.infra import updates

    api, deployed = connection.open_stack(stack)
    found = [each.described() for each in updates.drift(api, connection.engine_of(deployed), repair=repair)]
    if output is Format.JSON:
        print_json({"stack": stack, "drift": found, "repaired": repair and bool(found)})
    elif found:
        rows = [
            [
                each["spec"],
                f"{each['kind']} {each['name']}",
                field["field"],
                *(field[key] or "(none)" for key in ("deployed", "live")),
            ]
            for each in found
            for field in each["fields"] or [{"field": "", "deployed": "exists", "live": "deleted"}]
        ]
        print_table(table(["SPEC", "OBJECT", "FIELD", "DEPLOYED", "LIVE"], rows))
    if not found:
        say("No drift.")
    elif repair:
        lost = [each["name"] for each in found if each["deleted"] and each["kind"] == "PersistentVolumeClaim"]
        say("Repaired." + f" These volumes are back, but empty: {', '.join(lost)}." * bool(lost))
    else:
        say(f"`mlyard drift --repair --stack {stack}` puts it back.")
        raise typer.Exit(RefusedError.exit_code)


def _print(report: "Report", output: ReportFormat, objects: bool) -> None:
    from mlyard.impact import formats

    if output is ReportFormat.JSON:
        print(report.as_json())
    else:
        print(formats.as_text(report, objects=objects) if output is ReportFormat.TEXT else formats.as_markdown(report))
