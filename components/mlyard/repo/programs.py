"""The files that a job ships to its pods, and the ID of the run that they make."""

import ast
import codecs
import hashlib
import re
import warnings
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from mlyard import spec
from mlyard.repo import builds, documents
from mlyard.spec import spark

# They travel base64-encoded in one Kubernetes object, which may hold about 1 MiB.
MAX_BYTES = 700 * 1024
_RUN_ID_LENGTH = 10
_MAINS = ("__main__.py", "main.py", "train.py")
_IMPORT = re.compile(
    rb"(?:^|[;:])[ \t]*((?:from[ \t]+[\w.]+[ \t]+)?import[ \t]*(?:\((?:[^)#]|#.*\n)*\)|(?:\\\n|[^;\n])+))", re.MULTILINE
)


def matching_files(folder: Path, pattern: str) -> list[Path]:
    """Return the files that a name, a folder or a pattern stands for."""
    if (folder / pattern).is_file():
        return [folder / pattern]
    matches = folder.glob(f"{pattern}/**/*" if (folder / pattern).is_dir() else pattern)
    return [
        file
        for file in matches
        if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in file.relative_to(folder).parts)
    ]


def entry(program: str, files: Container[str]) -> str | None:
    """Return the file that a program starts from, which for a folder is the first of the usual names."""
    return next((name for name in (program, *(f"{program}/{each}" for each in _MAINS)) if name in files), None)


def collect(job: spec.Run, folder: Path, root: Path) -> dict[str, bytes]:
    """Return the programs, the job's `files`, and every module of the folder that those import.

    A neighbour that nothing imports stays out, so that editing it reruns nothing.
    """
    started = [role.container.program for role in job.roles if isinstance(role.container, spec.Run)]
    own = sorted({program for program in started if program and spark.is_shipped(program)})
    tops = {folder / program if (folder / program).is_dir() else (folder / program).parent for program in own}
    pending = [file for pattern in (*own, *job.shipped) for file in matching_files(folder, pattern)]
    shipped: dict[str, bytes] = {}
    size = 0
    while pending:
        file = pending.pop()
        name = file.relative_to(folder).as_posix()
        if name in shipped:
            continue
        if not file.resolve().is_relative_to(root):
            raise ValueError(f"{name} links to a file outside the repository; copy it in")
        size += file.stat().st_size
        if size > MAX_BYTES:
            raise ValueError(f"with {name} its files exceed {MAX_BYTES // 1024} KiB; put the large ones in the image")
        shipped[name] = file.read_bytes()
        if file.suffix in (".py", ".sh") or name in own:
            shipped[name] = _clean_source(shipped[name])
        if file.suffix == ".py":
            imported = (each for top in tops or [folder] for each in _imported_files(shipped[name], file.parent, top))
            pending += [each for each in imported if each.is_relative_to(folder) and each.is_file()]
    for program in own:
        if (main := entry(program, shipped)) is None:
            raise ValueError(f"{program!r} must be one file, or a folder with one of {', '.join(_MAINS)}")
        if not main.endswith(".py") and not shipped[main].startswith(b"#!"):
            raise ValueError(f"{main} is not a .py file, so it must start with a line such as #!/bin/sh")
    return dict(sorted(shipped.items()))


def request_body(name: str, folder: Path, root: Path) -> dict[str, bytes]:
    file = folder / name
    if not (file.is_file() and file.resolve().is_relative_to(root)):
        raise ValueError(f"{name!r} must name one file of the repository")
    if file.stat().st_size > MAX_BYTES:
        raise ValueError(
            f"{name} exceeds {MAX_BYTES // 1024} KiB; use `repeat` to make a batch, or a client of your own"
        )
    return {name: _clean_source(file.read_bytes()) if file.suffix in (".json", ".txt") else file.read_bytes()}


def run_id(
    job: spec.Work,
    files: Mapping[str, bytes],
    contexts: Mapping[tuple[str, ...], builds.BuildContext],
    after: list[str],
) -> str:
    """Hash what decides the job's result. Released IDs must never change: that would rerun users' jobs."""
    fields = job.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=job.NOT_IN_RUN_ID)
    fields |= {"kind": job.kind, "files": {name: hashlib.sha256(each).hexdigest() for name, each in files.items()}}
    fields |= {"after": after} if after else {}
    if isinstance(job, spec.Run):
        del fields["image"]
        for role in job.roles:
            written = role.resources.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"grace"})
            image = {"digest": contexts[role.path].digest} if role.path in contexts else role.container.image
            fields[role.name] = written | {"image": image}
    else:
        fields["builds"] = {".".join(path): each.digest for path, each in contexts.items()}
    for service in fields.get("services", {}).values():
        for key in ("cuda", "endpoints"):
            service.pop(key, None)
    if isinstance(job, spec.ServingExperiment):
        # Their order is the grid's.
        fields["parameters"] = list(fields["parameters"].items())
    return builds.digest_of(fields)[:_RUN_ID_LENGTH]


def _clean_source(source: bytes) -> bytes:
    """Undo what an editor or Git on Windows does, so that the same program has the same ID everywhere."""
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        source = documents.decode(source, "replace").encode()
    return source.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _imported_files(source: bytes, package: Path, top: Path) -> Iterator[Path]:
    """Yield every file that the source's import statements could mean."""
    for node in _import_statements(source):
        base, prefix = top, []
        if isinstance(node, ast.ImportFrom):
            prefix = node.module.split(".") if node.module else []
            if node.level:
                base = [package, *package.parents][min(node.level - 1, len(package.parents))]
                yield base / "__init__.py"
        for alias in node.names:
            module = base
            for part in [*prefix, *alias.name.split(".")]:
                module /= part
                yield from (module.with_name(f"{part}.py"), module / "__init__.py")


def _import_statements(source: bytes) -> Iterator[ast.Import | ast.ImportFrom]:
    """Parse statement by statement: the program may use syntax that this Python does not know."""
    for statement in _IMPORT.findall(source):
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = ast.parse(statement).body
        except (SyntaxError, ValueError):
            continue
        yield from (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
