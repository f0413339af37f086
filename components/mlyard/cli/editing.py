"""Commands that edit specs and stack files, keeping their comments and layout. None of them deploys."""

import json
import re
from typing import TYPE_CHECKING, Annotated

import typer

from mlyard.errors import MlyardError
from mlyard.tools.process import say

if TYPE_CHECKING:
    from mlyard.repo import Repository
    from mlyard.repo.edits import Draft

Name = Annotated[str, typer.Argument(help="A spec.")]
InStack = Annotated[str | None, typer.Option("--stack", "-s", help="Edit this stack's overrides, and not the spec.")]


def set_fields(
    target: Annotated[str, typer.Argument(metavar="NAME[/SERVICE]", help="A spec, or a service of an app.")],
    fields: Annotated[list[str], typer.Argument(metavar="FIELD=VALUE...", help="Such as workers.replicas=4.")],
    stack: InStack = None,
) -> None:
    """Set fields of a spec. A value in brackets or quotes is YAML, and `null` removes the field."""
    from mlyard.repo import Repository, edits

    name, _, service = target.partition("/")
    draft = edits.Draft(repository := Repository.current())
    for each in fields:
        field, equals, value = each.partition("=")
        if not equals:
            raise typer.BadParameter(f"{each!r} has no value; write {each}=VALUE")
        draft.set_field(name, f"services.{service}.{field}" if service else field, value, stack)
    write(repository, draft, name)


def scale(
    target: Annotated[str, typer.Argument(metavar="NAME[/SERVICE]", help="A pool, a job, or a service of an app.")],
    size: Annotated[str, typer.Argument(metavar="N|+N|-N", help="Nodes of a pool, or replicas.")],
    stack: InStack = None,
) -> None:
    """Edit the size of a pool, a service or a job. A job of another size runs again."""
    from mlyard.repo import Repository, edits, scaling

    if not re.fullmatch(r"[+-]?[0-9]{1,4}", size):
        raise typer.BadParameter(f"{size!r} is not a size; write 4, +1 or -1")
    name, _, service = target.partition("/")
    draft = edits.Draft(repository := Repository.current())
    scaling.scale(draft, draft.written(name, stack), service, size, stack)
    write(repository, draft, name)


def resize(
    name: Annotated[str, typer.Argument(help="A volume.")],
    size: Annotated[str, typer.Argument(help="Such as 200Gi.")],
    stack: InStack = None,
) -> None:
    """Edit a volume's size. It grows in place at the next `up`, and keeps its files."""
    from mlyard.repo import Repository, edits, scaling

    draft = edits.Draft(repository := Repository.current())
    scaling.resize(draft, draft.written(name, stack), size, stack)
    write(repository, draft, name)


def rerun(name: Name, stack: InStack = None) -> None:
    """Raise a job's `rerun`, so that the next `up` runs it again in a new folder."""
    from mlyard.repo import Repository, edits

    draft = edits.Draft(repository := Repository.current())
    draft.rerun(name, stack)
    write(repository, draft, name)


def promote(
    name: Name,
    source: Annotated[str, typer.Option("--from", help="The stack that runs it now.")],
    target: Annotated[str, typer.Option("--to", help="The stack to pin it in.")],
) -> None:
    """Pin a spec in one stack to the commit and the image digests that another runs."""
    from mlyard.cli import connection
    from mlyard.infra import promotion
    from mlyard.repo import Repository, edits, splices

    if source == target:
        raise typer.BadParameter("--from and --to name the same stack")
    draft = edits.Draft(repository := Repository.current())
    repository.stack(target)
    api, deployed = connection.open_stack(source)
    pin = promotion.pin_of(api, repository, deployed, name)
    if isinstance(repository.written_setting(target, "pins").get(name), str):
        draft.set_setting(target, ["pins", name], "{}")
    draft.set_setting(target, ["pins", name, "ref"], json.dumps(pin.ref))
    draft.set_setting(target, ["pins", name, "promotedFrom"], splices.scalar(source))
    draft.set_setting(target, ["pins", name, "images"], None)
    for role, reference in pin.images.items():
        draft.set_setting(target, ["pins", name, "images", role], splices.scalar(reference))
    if name not in draft.checked().resolve(target).specs:
        raise MlyardError(f"Stack {target} leaves out {name}. Add it to its mlyard:include first.")
    write(repository, draft, name)


def write(repository: "Repository", draft: "Draft", name: str) -> None:
    """Write the draft if it is valid, and say what it does on each stack."""
    from mlyard.impact import comparison, formats
    from mlyard.impact.outlines import Side
    from mlyard.repo import InvalidError

    edited, lines = draft.checked(), []
    for stack_name in repository.stack_names:
        try:
            before, after = repository.resolve(stack_name), edited.resolve(stack_name)
        except InvalidError:
            continue
        changes = comparison.compare(after, Side.of(before), Side.of(after)).changes
        lines += [
            f"  {stack_name}: {each.name} {each.effect}: {'; '.join(each.causes + each.notes)}" for each in changes
        ]
        if not changes and name in after.specs:
            why = "pins" if after.specs[name].pin else "overrides" if name in after.settings.overrides else ""
            lines.append(f"  {stack_name}: no change" + f"; it {why} {name}" * bool(why))
    written = draft.write()
    say(
        "\n".join([f"wrote {file}" for file in written] + [*map(formats.printable, lines)]) if written else "No change."
    )
