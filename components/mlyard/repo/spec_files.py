"""Finding spec files, and reading their documents far enough to know each one's kind and name."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mlyard import spec
from mlyard.repo import documents, foreign, git
from mlyard.repo.problems import Problem, closest, suggestion

SPEC_FOLDERS = ("apps", "experiments", "gpu")
_SUFFIXES = (".yaml", ".yml")
# Kubernetes has a kind Job too.
_OUR_OWN = [kind for kind in spec.KINDS if kind != "Job"]
_LOOKS_LIKE_A_SPEC = re.compile(
    rf"mlyard/v\d|^kind *: *.?({'|'.join(_OUR_OWN)}|TFJob|ProfilingExperiment)\b", re.MULTILINE
)


@dataclasses.dataclass(frozen=True)
class Entry:
    """A document of a known kind, not yet validated: a stack's overrides come first."""

    kind: str
    name: str
    folder: Path
    document: documents.Document
    revision: git.Revision | None = None
    """Where it was taken from, if a stack pins it."""
    root: Path | None = None
    """What its files must lie in, if not the repository."""
    foreign: bool = False
    """Whether its file is in another tool's format."""
    has_files: bool = True
    """False for a script's job, whose programs are still on the machine that it was written for."""

    @property
    def is_job(self) -> bool:
        return issubclass(spec.KINDS[self.kind], spec.Work)

    @property
    def file(self) -> str:
        """Its path in the repository. Positions in a pinned spec start with the commit, as in `git show`."""
        label = self.document.start.file
        return label.partition(":")[2] if self.revision else label


@dataclasses.dataclass
class Contents:
    entries: list[Entry] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    files: set[Path] = dataclasses.field(default_factory=set)
    complete: bool = True
    """False if something could not be read, which might hold the spec that a reference names."""

    def add(self, path: Path, label: str, raw: bytes | None = None, *, only_if_spec: bool = False) -> None:
        try:
            raw = raw or documents.read_bytes(path)
        except OSError as error:
            self.problems.append(Problem(label, 1, "", f"cannot be read: {error.strerror}"))
            self.complete = False
            return
        if only_if_spec and not looks_like_a_spec(raw):
            return
        self.files.add(path)
        if foreign.is_a_script(path.name, raw):
            for each in foreign.of_script(raw, label, self.problems):
                self.entries.append(Entry("SparkJob", each.data["name"], path.parent, each, has_files=False))
            return
        parsed = documents.parse(raw, label, self.problems)
        self.complete &= parsed is not None
        for document in parsed or ():
            is_foreign = foreign.is_foreign(document)
            native = foreign.converted(document, self.problems) if is_foreign else document
            if native and (kind := self._kind_of(native)):
                name = str(written) if isinstance(written := native.data.get("name"), str) else ""
                self.entries.append(Entry(kind, name, path.parent, native, foreign=is_foreign))
            else:
                self.complete = False

    def _kind_of(self, document: documents.Document) -> str | None:
        if not isinstance(document.data, dict):
            self.problems.append(document.problem((), "a spec is a mapping; start it with `apiVersion: mlyard/v1`"))
            return None
        if document.data.get("apiVersion") is None:
            self.problems.append(document.problem(("apiVersion",), "is required; add `apiVersion: mlyard/v1`"))
        kind = document.data.get("kind")
        if isinstance(kind, str) and kind in spec.KINDS:
            return str(kind)
        fault = "is required" if kind is None else f"{kind!r} is not a kind"
        self.problems.append(document.problem(("kind",), f"{fault}; {suggestion(str(kind or ''), spec.KINDS)}"))
        if meant := closest(str(kind), spec.KINDS):
            # Going on with the likely kind reports the document's other problems in the same pass.
            document.data["kind"] = meant
        return meant


def looks_like_a_spec(raw: bytes) -> bool:
    return bool(_LOOKS_LIKE_A_SPEC.search(documents.decode(raw, "replace")))


def read_repository(root: Path, drafts: Mapping[Path, bytes], prefix: str = "") -> Contents:
    """Read the spec folders. Deeper YAML that does not look like a spec is some program's own data."""
    contents = Contents()
    for top in SPEC_FOLDERS:
        for path in yaml_files(root / top):
            label = str(path).removeprefix(f"{root}/")
            is_deep = label.count("/") > 1 and path.stem != "app"
            contents.add(path, prefix + label, drafts.get(path), only_if_spec=is_deep)
    return contents


def read_files(paths: Iterable[Path]) -> Contents:
    contents = Contents()
    for path in paths:
        contents.add(path.resolve(), str(path))
    return contents


def yaml_files(top: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)
