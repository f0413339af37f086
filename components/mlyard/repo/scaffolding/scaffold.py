"""Write a new repository, or a new spec in one."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import pydantic
import yaml

from mlyard.content import package
from mlyard.errors import MlyardError
from mlyard.kinds.index import KINDS
from mlyard.model.settings import LOCAL_STACK
from mlyard.problems import suggestion
from mlyard.repo.editing import edits
from mlyard.repo.reading import spec_files
from mlyard.repo.repository import PROJECT_FILES, Repository
from mlyard.repo.scaffolding import workflows
from mlyard.spec import schema

_TEMPLATE = Path(__file__).with_name("template")


def init(folder: Path, *, examples: bool) -> list[Path]:
    """Write the files that the folder lacks, and return them."""
    project = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:63].strip("-") or "mlyard"
    if any((folder / name).exists() for name in PROJECT_FILES):
        program = folder / "__main__.py"
        if not (program.exists() and b"mlyard" in program.read_bytes()):
            raise MlyardError(f"{folder} holds another Pulumi project. Choose another folder.")
        files = {}
    else:
        files = _filled(_TEMPLATE, project) | {f"{top}/.gitkeep": b"" for top in spec_files.SPEC_FOLDERS}
        if (folder / "__main__.py").exists():
            raise MlyardError(f"{folder} has a __main__.py, which mlyard needs for itself. Choose another folder.")
    if examples:
        # A wheel carries the examples. In a checkout they are the project's own specs.
        home = package.FOLDER / "examples" if (package.FOLDER / "examples").is_dir() else package.FOLDER.parent.parent
        for top in spec_files.SPEC_FOLDERS:
            files |= _files(home, home / top)
    written = _write(folder, {name: content for name, content in files.items() if not (folder / name).exists()})
    if shutil.which("git") and not any((each / ".git").exists() for each in (folder, *folder.resolve().parents)):
        subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=False)
    repository = Repository(folder)
    if repository.history.top() in (None, repository.root):
        texts = workflows.files(repository)
        written += _write(folder, {name: text.encode() for name, text in texts.items() if not (folder / name).exists()})
    return written + write_schemas(folder)


def has_stock_program(root: Path) -> bool:
    """Say whether the Pulumi program is the one that `init` writes, and so makes nothing but mlyard's resources."""
    program = root / "__main__.py"
    return program.exists() and program.read_bytes().split() == _filled(_TEMPLATE, "")["__main__.py"].split()


def point_local_at(folder: Path, context: str, platform: str) -> Path:
    """Make `local` run on a one-node cluster with no GPU, keeping the rest of its file."""
    repository = Repository(folder)
    file, draft = repository.stack_path(LOCAL_STACK), edits.Draft(repository)
    if file.exists():
        repository.stack(LOCAL_STACK)
    draft.set_setting(LOCAL_STACK, ["cluster", "context"], json.dumps(context))
    draft.set_setting(LOCAL_STACK, ["cluster", "sandbox"], None)
    defaults = {
        "cluster": {"gpus": "none", "singleNode": "true"},
        "images": {"platform": platform},
    }
    for section, values in defaults.items():
        for key in [key for key in values if key not in repository.written_setting(LOCAL_STACK, section)]:
            draft.set_setting(LOCAL_STACK, [section, key], values[key])
    draft.write()
    return folder / file.relative_to(repository.root)


def new(repository: Repository, kind_word: str, name: str) -> list[Path]:
    """Write a spec from its kind's template. Raise ValueError for a kind or name that cannot be."""
    kind = kind_called(kind_word)
    files = _filled(KINDS[kind].template, name)
    check_name(repository, kind, name, files)
    return [path.relative_to(repository.root) for path in _write(repository.root, files)]


def check_name(repository: Repository, kind: str, name: str, paths: Iterable[str]) -> None:
    try:
        KINDS[kind].model.model_validate({"name": name})
    except pydantic.ValidationError as invalid:
        if errors := [error for error in invalid.errors() if error["loc"] == ("name",)]:
            raise ValueError(f"the name {errors[0]['ctx']['error']}") from None
    taken = [entry.document.start.file for entry in repository.contents.entries if entry.name == name]
    if taken := taken or [path for path in paths if (repository.root / path).exists()]:
        raise MlyardError(f"{taken[0]} already uses the name {name!r}. Choose another.")


def as_file(data: dict[str, object], folder: Path, root: Path) -> bytes:
    """Return a spec as a file for this folder, with the line by which editors find its schema."""
    header = f"# yaml-language-server: $schema={os.path.relpath(root / 'schemas/spec.json', folder)}\n"
    return (header + yaml.safe_dump(data, sort_keys=False, allow_unicode=True)).encode()


def kind_called(word: str) -> str:
    by_word = {each: name for name, kind in KINDS.items() for each in (name.lower(), *kind.aliases)}
    if word.lower() not in by_word:
        raise ValueError(f"{word!r} is not a kind; {suggestion(word, by_word)}")
    return by_word[word.lower()]


def write_schemas(root: Path) -> list[Path]:
    schemas = {"schemas/spec.json": schema.spec_schema(), "schemas/stack.json": schema.stack_schema()}
    files = {name: json.dumps(each, indent=2).encode() + b"\n" for name, each in schemas.items()}
    stale = [name for name, new in files.items() if not (root / name).exists() or (root / name).read_bytes() != new]
    return _write(root, {name: files[name] for name in stale})


def _filled(template: Path, name: str) -> dict[str, bytes]:
    files = _files(template, template)
    return {path.replace("NAME", name): content.replace(b"$NAME", name.encode()) for path, content in files.items()}


def _files(root: Path, folder: Path) -> dict[str, bytes]:
    found = (file for file in sorted(folder.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
    return {file.relative_to(root).as_posix().removesuffix(".template"): file.read_bytes() for file in found}


def _write(root: Path, files: dict[str, bytes]) -> list[Path]:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return [root / name for name in files]
