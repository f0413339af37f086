"""List the repository's apps, and start a new one as a copy of any."""

import dataclasses
import re
import shutil
from pathlib import Path
from typing import Any

from mlyard import documents
from mlyard.errors import MlyardError
from mlyard.kinds.index import KINDS
from mlyard.problems import InvalidError, suggestion
from mlyard.repo.editing import edits, yaml_edit
from mlyard.repo.reading import generators
from mlyard.repo.reading.spec_files import Entry
from mlyard.repo.repository import Repository
from mlyard.repo.scaffolding import scaffold

_LOGOS = ("logo.png", "logo.svg", "logo.jpg")


@dataclasses.dataclass(frozen=True)
class Listing:
    name: str
    kind: str
    version: str | None
    description: str | None
    category: str | None
    file: str
    readme: str | None
    logo: str | None
    options: list[dict[str, Any]]
    """Each with its `name`, `default`, `description`, and the `key` to set it under in `mlyard:options`."""


def listings(repository: Repository) -> list[Listing]:
    contents = repository.contents
    return [
        Listing(
            name=entry.name,
            kind=entry.kind,
            version=_text(entry.document.data.get("version")),
            description=_text(entry.document.data.get("description")),
            category=entry.offer.category if entry.offer else None,
            file=entry.file,
            readme=_beside(repository, entry, *([entry.offer.readable_descr] if entry.offer else ["README.md"])),
            logo=_beside(repository, entry, *([entry.offer.logo] if entry.offer else _LOGOS)),
            options=[
                {"name": name, "key": key, **each}
                for key in dict.fromkeys(
                    [entry.name if entry.offer else "", entry.folder.name if entry.generated else ""]
                )
                for name, each in contents.options.get(key, {}).items()
            ],
        )
        for entry in contents.entries
        if entry.file.startswith("apps/") and KINDS[entry.kind].category not in ("volumes", "pools")
    ]


def new_from(repository: Repository, source: str, name: str) -> list[Path]:
    """Copy the app's folder without its other specs. A generator that follows its folder's name stays a generator."""
    entries = {entry.name: entry for entry in repository.contents.entries}
    if (entry := entries.get(source)) is None:
        if not repository.contents.complete:
            raise InvalidError(repository.contents.problems)
        raise MlyardError(f"No app is named {source!r}; {suggestion(source, entries)}")
    scaffold.check_name(repository, entry.kind, name, [f"apps/{name}"])
    folder, file = repository.root / "apps" / name, repository.root / entry.file
    follows = entry.generated and file.name == generators.NATIVE and b"name()" in file.read_bytes()
    spec = None if follows else _renamed(repository, entry, name, folder)
    left_out = repository.contents.files - ({file} if follows else set())
    if entry.folder != repository.root / "apps":

        def ignored(parent: str, names: list[str]) -> list[str]:
            return [each for each in names if Path(parent, each) in left_out or each in (".git", "__pycache__")]

        shutil.copytree(entry.folder, folder, ignore=ignored, symlinks=True)
    if spec:
        folder.mkdir(exist_ok=True)
        (folder / "app.yaml").write_bytes(spec)
    return sorted(each.relative_to(repository.root) for each in folder.rglob("*") if each.is_file())


def _renamed(repository: Repository, entry: Entry, name: str, folder: Path) -> bytes:
    raw = (repository.root / entry.file).read_bytes()
    is_as_deep = entry.folder.parent == folder.parent
    if is_as_deep and not (entry.foreign or entry.generated) and len(documents.parse(raw, entry.file, []) or ()) == 1:
        return yaml_edit.with_value(raw, entry.file, 0, ["name"], name)
    model = edits.Draft(repository).written(entry.name)
    if entry.folder == folder.parent and re.search(r"'(program|code|build|requirements)':", str(entry.document.data)):
        raise MlyardError(f"{entry.name} has files but no folder of its own. Move it into apps/{entry.name}/ first.")
    return scaffold.as_file(model.as_written() | {"name": name}, folder, repository.root)


def _text(value: object) -> str | None:
    return str(value) if isinstance(value, str) else None


def _beside(repository: Repository, entry: Entry, *names: str) -> str | None:
    """Find the first of these files beside the spec. A page may show it, so it must be inside the repository."""
    for file in (entry.folder / name for name in names if "\0" not in name):
        if file.is_file() and file.resolve().is_relative_to(repository.root):
            return file.resolve().relative_to(repository.root).as_posix()
    return None
