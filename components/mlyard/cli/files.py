"""Commands that need only the files: no Pulumi and no cluster."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer

from mlyard.cli.output import Format, FormatOption, StackOption, print_json


def init(
    folder: Annotated[Path, typer.Argument(help="Where to make it.")] = Path(),
    examples: Annotated[bool, typer.Option("--examples", help="Add the example pools, volume and apps.")] = False,
    context: Annotated[str | None, typer.Option(help="Run `local` on this kube context, not on the sandbox.")] = None,
) -> None:
    """Make a repository with a `local` stack. In an existing one, add only what is missing."""
    from mlyard.repo import scaffold
    from mlyard.tools.sources import ARCH

    written = scaffold.init(folder, examples=examples)
    if context:
        written.append(scaffold.point_local_at(folder, context, f"linux/{ARCH}"))
    for path in dict.fromkeys(written):
        print(f"wrote {path}", file=sys.stderr)
    go_there = "" if folder.resolve() == Path.cwd() else f"cd {folder}, then "
    print(f"Next: {go_there}`mlyard up`, or `mlyard new job NAME` for a spec of your own.", file=sys.stderr)


def new(
    kind: Annotated[str, typer.Argument(help="app, job, tfjob, spark, experiment, volume or pool.")],
    name: Annotated[str, typer.Argument(help="The spec's name.")],
) -> None:
    """Write a spec that works as it is, to edit from there."""
    from mlyard.repo import Repository, scaffold

    try:
        written = scaffold.new(Repository.current(), kind, name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    for path in written:
        print(f"wrote {path}", file=sys.stderr)


def validate(
    paths: Annotated[list[Path] | None, typer.Argument(help="Only these files or folders.")] = None,
    stack: Annotated[str | None, typer.Option("--stack", "-s", help="Only this stack. By default, all.")] = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Report every problem in the specs and stack files. Given files, it also works outside a repository."""
    from mlyard.repo import InvalidError, Repository, problems, repository

    stacks = [stack] if stack else []
    try:
        found = repository.problems_in(paths, stacks) if paths else Repository.current().problems(stacks)
    except InvalidError as error:
        found = error.problems
    if output is Format.JSON:
        print_json({"problems": [dataclasses.asdict(problem) for problem in found]})
    else:
        print("\n".join(map(str, found)) or "No problems.")
    raise typer.Exit(int(problems.has_errors(found)))


def render(
    names: Annotated[list[str] | None, typer.Argument(help="Only these specs.")] = None,
    stack: StackOption = "local",
    output: Annotated[str, typer.Option("--format", help="yaml or json.")] = "yaml",
) -> None:
    """Print the stack's Kubernetes objects. Secrets are printed without their values."""
    from mlyard import render as renderer
    from mlyard.errors import MlyardError
    from mlyard.render import text
    from mlyard.repo import Repository, problems

    if output not in ("yaml", "text", "json"):
        raise typer.BadParameter("must be yaml or json", param_hint="--format")
    resolved = Repository.current().resolve(stack)
    for name in names or ():
        if name not in resolved.specs:
            raise MlyardError(f"Stack {stack} has no spec named {name!r}; {problems.suggestion(name, resolved.specs)}")
    objects = (
        [obj for name in names for obj in renderer.spec_objects(resolved, name)]
        if names
        else renderer.objects(resolved)
    )
    if output == "json":
        print_json(objects)
    else:
        sys.stdout.write(text.as_yaml(objects))


def import_file(
    file: Annotated[Path, typer.Argument(help="A TFJob, a Morphling experiment, or a spark-submit script.")],
    output: Annotated[str, typer.Option("--format", help="yaml or json.")] = "yaml",
) -> None:
    """Print another tool's file as mlyard specs, and say on standard error what does not carry over."""
    from mlyard.errors import MlyardError
    from mlyard.render import text
    from mlyard.repo import InvalidError, foreign, problems, repository, spec_files

    if output not in ("yaml", "text", "json"):
        raise typer.BadParameter("must be yaml or json", param_hint="--format")
    models, found = repository.standalone(spec_files.read_files([file]))
    if problems.has_errors(found):
        raise InvalidError(found)
    if not models:
        raise MlyardError(f"{file} holds nothing to import.")
    for problem in found:
        print(problem, file=sys.stderr)
    written = [foreign.as_written(model) for model in models]
    if output == "json":
        print_json(written)
    else:
        sys.stdout.write(text.as_yaml(written, allow_unicode=True))


def schema(
    kind: Annotated[str | None, typer.Argument(help="A kind, or `stack`. By default, any spec.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Update the repository's schemas/ folder instead.")] = False,
    output: Annotated[Format, typer.Option("--format", hidden=True)] = Format.JSON,
) -> None:
    """Print the JSON Schema with which editors complete and check specs."""
    from mlyard.repo import Repository, scaffold
    from mlyard.spec import schema as schemas

    if write:
        for path in scaffold.write_schemas(Repository.current().root):
            print(f"wrote {path}", file=sys.stderr)
    elif kind == "stack":
        print_json(schemas.stack_schema())
    else:
        try:
            print_json(schemas.spec_schema(scaffold.kind_called(kind)) if kind else schemas.spec_schema())
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
