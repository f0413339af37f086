"""Find spec files, and read their documents far enough to know each one's kind and name."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mlyard import documents, spec
from mlyard.content import git
from mlyard.content.trees import Tree
from mlyard.formats import morphling, tfjob, zapp, zapp_schema
from mlyard.generator import Option
from mlyard.kinds.index import KINDS
from mlyard.problems import Problem, closest, has_errors, suggestion
from mlyard.repo.reading import foreign, generators, generators_apart, manifests, zapps
from mlyard.text import decode
from mlyard.tools import workshop

SPEC_FOLDERS = ("apps", "experiments", "gpu")
_YAML, _JSON = (".yaml", ".yml"), (".json", ".zapp")
_LOOKS_LIKE_ZOES = re.compile(r'"(will_end|requires_binary|essential_count|startup_order|docker_image|zapps)"\s*:')
# No converter may join these two: a file that a release passed over would start a job after an upgrade.
_READ_ANYWHERE = [*KINDS, tfjob.KIND, morphling.KIND]
# Kubernetes has a kind Job too, so that word is no sign.
_LOOKS_LIKE_A_SPEC = re.compile(rf"mlyard/v\d|^kind *: *.?(?!Job)({'|'.join(_READ_ANYWHERE)})\b", re.M)


@dataclasses.dataclass(frozen=True)
class Entry:
    """Holds a document of a known kind. It is validated only once a stack's overrides are applied."""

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
    generated: bool = False
    offer: zapp_schema.Offer | None = None
    """What a shop's manifest says of it."""
    has_files: bool = True
    """False for a script's job, whose programs are still on the machine that it was written for."""
    warnings: tuple[Problem, ...] = ()
    """For a submitted job, what reading its file warned of."""
    like: str | None = None
    """For a submitted program, the job that it takes after."""

    @property
    def model(self) -> type[spec.Spec]:
        return KINDS[self.kind].model

    @property
    def is_job(self) -> bool:
        return self.model.ends_as_written(self.document.data)

    @property
    def file(self) -> str:
        """Its path in the repository. Positions in a pinned spec start with the commit, as in `git show`."""
        label = self.document.start.file
        return label.partition(":")[2] if self.revision else label


Options = Mapping[str, Any]
"""A stack's `mlyard:options`, not yet validated."""


@dataclasses.dataclass
class Contents:
    entries: list[Entry] = dataclasses.field(default_factory=list)
    problems: list[Problem] = dataclasses.field(default_factory=list)
    ignored: list[Problem] = dataclasses.field(default_factory=list)
    """Keys of other tools' files that are left out and change nothing. Only `import` lists them."""
    files: set[Path] = dataclasses.field(default_factory=set)
    complete: bool = True
    """False if something could not be read, which might hold the spec that a reference names."""
    options: dict[str, dict[str, Option]] = dataclasses.field(default_factory=dict)
    """What each generator's folder and each shop app lets a stack set."""
    refused: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    """What is wrong with the values that those were given."""
    _zoes: dict[Path, zapps.Folder] = dataclasses.field(default_factory=dict)

    def add(self, path: Path, label: str, raw: bytes | None = None, *, only_if_spec: bool = False) -> None:
        """Read a file. ZApps become entries only with `finish`, since the files of a folder depend on each other."""
        try:
            raw = raw or documents.read_bytes(path)
        except OSError as error:
            self.problems.append(Problem(label, 1, "", f"cannot be read: {error.strerror}"))
            self.complete = False
            return
        if only_if_spec and not looks_like_a_spec(path, raw):
            self.problems += manifests.passed_over(raw, label)
            return
        self.files.add(path)
        if foreign.is_a_script(path.name, raw):
            for each in foreign.of_script(raw, label, self.problems):
                self.entries.append(Entry(each.data["kind"], each.data["name"], path.parent, each, has_files=False))
            return
        parsed = documents.parse(raw, label, self.problems)
        if parsed == [] and path.suffix.lower() in _JSON:
            self.problems.append(Problem(label, 1, "", "is empty; put its ZApp back, or delete it"))
        self.complete &= parsed is not None
        parsed = list(manifests.unlisted(parsed or ()))
        for document in parsed:
            if isinstance(document.data, dict) and "zapps" in document.data:
                self._folder(path.parent).manifest = document
            elif zapp.is_a_zapp(document.data) and len(parsed) == 1:
                self._folder(path.parent).written[path.name] = document
            else:
                self._take(document, path.parent, parsed)

    def generate(self, wanted: list[generators.Generator], root: Path | None) -> None:
        if not wanted:
            return
        apart = workshop.current()
        outputs = generators_apart.run(apart, wanted, root) if apart else generators.run(wanted, root)
        for generator, output in zip(wanted, outputs, strict=True):
            folder = generator.file.parent
            self.files.add(generator.file)
            self.problems += output.problems
            self.complete &= not output.problems
            self.options.setdefault(folder.name, {}).update(output.options)
            self.refused.setdefault(folder.name, {}).update(output.refused)
            for file, document in output.documents:
                if zapp.is_a_zapp(document.data):
                    self._folder(folder).generated.append((file, document))
                else:
                    self._take(document, folder, [], generated=True)

    def finish(self, options: Options) -> "Contents":
        for folder in self._zoes.values():
            problems: list[Problem] = []
            for document, is_generated, offer in folder.apps(options, problems):
                kind, name = document.data["kind"], document.data["name"]
                entry = Entry(kind, name, folder.path, document, foreign=True, generated=is_generated, offer=offer)
                self.entries.append(entry)
                for each in offer.parameters if offer else ():
                    described = Option(default=each.default, description=f"{each.readable_name}: {each.description}")
                    self.options.setdefault(name, {})[each.name] = described
            self.problems += problems
            self.ignored += folder.ignored
            self.refused |= {name: self.refused.get(name, {}) | each for name, each in folder.refused.items()}
            self.complete &= not has_errors(problems)
        return self

    def _folder(self, path: Path) -> zapps.Folder:
        return self._zoes.setdefault(path, zapps.Folder(path))

    def _take(
        self,
        document: documents.Document,
        folder: Path,
        of_its_file: Sequence[documents.Document],
        *,
        generated: bool = False,
    ) -> None:
        is_foreign = foreign.is_foreign(document)
        native: documents.Document | None = document
        if is_foreign:
            result = foreign.convert(document, of_its_file)
            native = foreign.placed(document, result, self.problems)
            self.ignored += [document.problem(*note) for note in result.ignored]
        elif manifests.is_an_object(document):
            # A job's file often holds its ConfigMap or its ServiceAccount too, and the job is of use without them.
            has_a_job = any(map(foreign.is_foreign, of_its_file))
            self.problems.append(manifests.unknown(document, "warning" if has_a_job else "error"))
            return
        if native and (kind := self._kind_of(native)):
            name = str(written) if isinstance(written := native.data.get("name"), str) else ""
            self.entries.append(Entry(kind, name, folder, native, foreign=is_foreign, generated=generated))
        else:
            self.complete = False

    def _kind_of(self, document: documents.Document) -> str | None:
        if not isinstance(document.data, dict):
            self.problems.append(document.problem((), "a spec is a mapping; start it with `apiVersion: mlyard/v1`"))
            return None
        if document.data.get("apiVersion") is None:
            self.problems.append(document.problem(("apiVersion",), "is required; add `apiVersion: mlyard/v1`"))
        kind = document.data.get("kind")
        if isinstance(kind, str) and kind in KINDS:
            return str(kind)
        fault = "is required" if kind is None else f"{kind!r} is not a kind"
        self.problems.append(document.problem(("kind",), f"{fault}; {suggestion(str(kind or ''), KINDS)}"))
        if meant := closest(str(kind), KINDS):
            # Going on with the likely kind reports the document's other problems in the same pass.
            document.data["kind"] = meant
        return meant


def looks_like_a_spec(path: Path, raw: bytes) -> bool:
    if path.suffix == ".py":
        return generators.is_generator(path, is_alone=False)
    if path.suffix.lower() in _JSON:
        is_data = "docker" in path.parts[-3:-1] or not _LOOKS_LIKE_ZOES.search(decode(raw, "replace"))
        return path.suffix.lower() == ".zapp" or not is_data
    return bool(_LOOKS_LIKE_A_SPEC.search(decode(raw, "replace")))


def read_repository(
    root: Path, drafts: Mapping[Path, bytes], prefix: str = "", options: Options | None = None, tree: Tree | None = None
) -> Contents:
    """Read the spec folders. JSON, and deeper YAML, that does not look like a spec is some program's own data."""
    contents, scripts, options = Contents(), [], options or {}
    for top in SPEC_FOLDERS:
        contents.problems += _linked_folders(root, top, prefix)
        for path in source_files(root / top):
            label = str(path).removeprefix(f"{root}/")
            if tree and _is_ignored(path, tree):
                contents.problems += _ignored_spec(path, label)
            elif path.suffix == ".py":
                if top == "apps" and label.count("/") == 2:
                    scripts.append((path, label))
            else:
                may_be_data = label.count("/") > 1 or (path.suffix.lower() in _JSON and top != "apps")
                is_named_app = path.name in ("app.yaml", "app.yml")
                contents.add(path, prefix + label, drafts.get(path), only_if_spec=may_be_data and not is_named_app)
    with_specs = {file.parent for file in contents.files if file.suffix.lower() in _YAML}
    native = (path for path, _ in scripts if path.name == generators.NATIVE)
    with_specs |= {path.parent for path in native if looks_like_a_spec(path, b"")}
    wanted = []
    for path, label in scripts:
        if generators.is_generator(path, is_alone=path.parent not in with_specs):
            own = options.get(path.parent.name)
            wanted.append(generators.Generator(path, prefix + label, own if isinstance(own, dict) else {}))
    contents.generate(wanted, root)
    return contents.finish(options)


def _is_ignored(path: Path, tree: Tree) -> bool:
    place = path.parent.resolve() / path.name
    return place.is_relative_to(tree.top) and tree.file(place) is None


def _ignored_spec(path: Path, label: str) -> Iterator[Problem]:
    if label.count("/") <= 2 and path.is_file() and looks_like_a_spec(path, documents.read_bytes(path)):
        yield Problem(label, 1, "", "Git ignores this spec, so it is in no stack; add it with `git add -f`", "warning")


def _linked_folders(root: Path, top: str, prefix: str) -> Iterator[Problem]:
    for folder, subfolders, _ in os.walk(root / top):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        for link in [Path(folder, name) for name in subfolders if Path(folder, name).is_symlink()]:
            files = [*link.glob("*.y*ml"), *link.glob("*/app.y*ml"), *link.glob(generators.NATIVE)]
            if any(file.is_file() and looks_like_a_spec(file, documents.read_bytes(file)) for file in files):
                fix = "put the spec in a real folder here, and point its `code` at the other"
                label = prefix + link.relative_to(root).as_posix()
                yield Problem(label, 1, "", f"is a link, and specs behind a link are not read; {fix}", "warning")


def read_files(paths: Iterable[Path]) -> Contents:
    contents = Contents()
    for path in paths:
        if path.suffix.lower() == ".py" and path.is_file():
            contents.generate([generators.Generator(path.resolve(), str(path), {})], None)
            continue
        contents.add(path.resolve(), str(path))
        if path.name == zapps.MANIFEST:
            for other in sorted(path.parent.iterdir()):
                if other != path and other.suffix.lower() in _JSON:
                    contents.add(other.resolve(), str(other), only_if_spec=True)
    return contents.finish({})


def source_files(top: Path) -> Iterator[Path]:
    """Yield the files that may hold or make specs."""
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in sorted(files):
            is_script = name == generators.NATIVE or (name.startswith("gen_") and name.endswith(".py"))
            if is_script or (name.lower().endswith(_YAML + _JSON) and not name.startswith(".")):
                yield Path(folder, name)
