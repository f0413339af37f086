"""Spec documents and a stack file to a resolved stack, with every problem on the way."""

import dataclasses
import fnmatch
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from mlyard import spec
from mlyard.repo import checks, documents, exposure, git, pins, pool_checks, run_ids, validation
from mlyard.repo.content import inputs, trees
from mlyard.repo.problems import Problem, suggestion
from mlyard.repo.references import References
from mlyard.repo.resolved import ResolvedSpec, ResolvedStack
from mlyard.repo.spec_files import Contents, Entry
from mlyard.repo.stack_files import StackFile
from mlyard.spec.apps import WORKSPACE

_WORKSPACE_SIZE = "20Gi"


class Resolver:
    """Resolves stacks from one reading of the spec files, hashing each build context once."""

    def __init__(
        self,
        project: str,
        root: Path,
        contents: Contents,
        history: git.History | None = None,
        drafts: Mapping[Path, bytes] | None = None,
        tree: trees.Tree | None = None,
    ) -> None:
        self._project = project
        self._root = root
        self.contents = contents
        self._history = history or git.History(root)
        self._pins = pins.Pins(self._history)
        tree = tree or trees.tree_of(root, self._history)
        self._readers = {root: inputs.Reader(tree, project, root, contents.files, drafts)}

    def resolve(
        self, file: StackFile, problems: list[Problem], *extra: Entry, standalone: bool = False
    ) -> ResolvedStack | None:
        """Return the stack with those of its specs that are valid, or None if its settings are not.

        `standalone` is for files outside a repository, whose references may point at specs that are not given.
        `extra` specs are in the stack whatever it includes.
        """
        pinned = self._pins.entries(file, problems)
        problems += self._bad_options(file, {entry.folder.name for entry in pinned.values()} | pinned.keys())
        present = {entry.name for entry in self.contents.entries}
        entries = [*self.contents.entries, *(entry for name, entry in pinned.items() if name not in present)]
        included = [pinned.get(entry.name, entry) for entry in self._included(file, entries, problems)]
        overrides = self._overrides(file, {*present, *pinned, WORKSPACE}, problems)
        included = [_overridden(entry, overrides, file) for entry in (*included, *extra)]
        user = next((entry for entry in included if _wants_a_workspace(entry)), None)
        if user and not standalone and WORKSPACE not in present | pinned.keys():
            included.append(_overridden(_workspace(user), overrides, file))
        chosen = {entry.name for entry in included}
        names: dict[str, Collection[str]] = {}
        if not standalone:
            names = {"secret": file.section("secrets"), "serviceAccount": file.section("serviceAccounts")}
            if self.contents.complete:
                names |= {kind: {entry.name for entry in included if entry.kind == kind} for kind in spec.KINDS}
                names["job"] = {entry.name for entry in included if entry.is_job}
        left_out = [entry for entry in entries if entry.name not in chosen]
        excluded = {(entry.kind, entry.name) for entry in left_out} | {("job", e.name) for e in left_out if e.is_job}

        specs: dict[str, ResolvedSpec] = {}
        first: dict[str, Entry] = {}
        for entry in included:
            document = entry.document
            if entry.name and first.setdefault(entry.name, entry) is not entry:
                other = first[entry.name]
                place = ":".join(map(str, other.document.start))
                message = f"{entry.name!r} is also the name of the {other.kind} at {place}; rename one"
                problems.append(document.problem(("name",), message))
            root = entry.revision.root if entry.revision else entry.root or self._root
            reader, code = self._reader(root, entry), document.data.get("code")
            references = References(file.name, root, entry.folder, names, excluded, entry.has_files, reader.tree, code)
            if resolved := _resolve_spec(entry, reader, references, problems):
                if entry.revision:
                    pin = pins.pinned(file, resolved.spec, resolved.builds, entry.revision, problems)
                    resolved = dataclasses.replace(resolved, pin=pin)
                specs.setdefault(entry.name, resolved)
        if file.settings is None:
            return None

        specs = run_ids.with_run_ids(specs, problems)
        stack = ResolvedStack(self._project, file.name, self._root, file.settings, specs)
        unplaced = [e.name for e in included if e.name in specs and getattr(specs[e.name].spec, "any_pool", e.foreign)]
        stack = pool_checks.with_pools_chosen(stack, unplaced, problems)
        pools_are_known = self.contents.complete and all(e.name in specs for e in included if e.kind == "NodePool")
        for check in checks.OF_SPECS if standalone else checks.OF_STACKS:
            if pools_are_known or check not in checks.OF_POOLS:
                problems += check(stack)
        problems += exposure.problems(stack, file, chosen - specs.keys()) if self.contents.complete else []
        return stack

    def _included(self, file: StackFile, entries: list[Entry], problems: list[Problem]) -> list[Entry]:
        patterns = file.document.data.get("include")
        if not isinstance(patterns, list) or not patterns or not all(isinstance(each, str) for each in patterns):
            return entries
        chosen = set(range(len(entries))) if patterns[0].startswith("!") else set()
        for index, pattern in enumerate(patterns):
            glob = pattern.removeprefix("!").removeprefix("./").rstrip("/")
            matches = {number for number, entry in enumerate(entries) if _matches(entry, glob)}
            if not matches and glob != "*" and self.contents.complete:
                fix = suggestion(glob, _names_and_paths(entries), "correct or remove it")
                problems.append(file.problem(("include", index), f"{pattern!r} matches no spec; {fix}"))
            chosen = chosen - matches if pattern.startswith("!") else chosen | matches
        return [entries[number] for number in sorted(chosen)]

    def _bad_options(self, file: StackFile, pinned: set[str]) -> Iterator[Problem]:
        """A pinned generator may have options that the present one lacks."""
        declared = self.contents.options
        for key, given in file.section("options").items():
            yield from (
                file.problem(("options", key, name), why) for name, why in self.contents.refused.get(key, {}).items()
            )
            if key in pinned or not self.contents.complete or not isinstance(given, dict):
                continue
            if key not in declared:
                yield file.problem(
                    ("options", key), f"no generator's folder or shop app has this name; {suggestion(key, declared)}"
                )
                continue
            for name in given.keys() - declared[key].keys():
                yield file.problem(
                    ("options", key, name), f"there is no such option; {suggestion(name, declared[key])}"
                )

    def _overrides(self, file: StackFile, names: set[str], problems: list[Problem]) -> dict[str, object]:
        usable: dict[str, object] = {}
        for name, override in file.section("overrides").items():
            if name not in names and self.contents.complete:
                problems.append(file.problem(("overrides", name), f"no spec has this name; {suggestion(name, names)}"))
            elif isinstance(override, dict):
                fixed = override.keys() & {"apiVersion", "kind", "name"}
                problems += [file.problem(("overrides", name, key), "cannot be overridden; remove it") for key in fixed]
                if not fixed:
                    usable[name] = override
        return usable

    def _reader(self, root: Path, entry: Entry) -> inputs.Reader:
        """Return the reader for the working tree, a pinned commit, or the files of a submitted job."""
        if root not in self._readers:
            if entry.revision:
                tree, spec_files = trees.CommitTree(entry.revision), self._pins.files_with_specs(entry.revision)
                self._readers[root] = inputs.Reader(tree, self._project, root, spec_files)
            else:
                anywhere = trees.Anywhere(self._readers[self._root].tree)
                self._readers[root] = inputs.Reader(anywhere, self._project, self._root, self.contents.files)
        return self._readers[root]


def _resolve_spec(
    entry: Entry, reader: inputs.Reader, references: References, problems: list[Problem]
) -> ResolvedSpec | None:
    model = validation.validate(spec.KINDS[entry.kind], entry.document, references, problems)
    if model is None:
        return None
    read = reader.read(model, entry.folder, has_files=entry.has_files)
    problems += [entry.document.problem(field, *finding) for field, finding in read.findings]
    return ResolvedSpec(
        model,
        entry.document,
        read.builds,
        read.files,
        None,
        code=read.code,
        files_with_comments=read.files_with_comments,
    )


def _overridden(entry: Entry, overrides: dict[str, object], file: StackFile) -> Entry:
    if entry.name not in overrides:
        return entry
    data = documents.merged(entry.document.data, overrides[entry.name], file.document.start)
    return dataclasses.replace(entry, document=dataclasses.replace(entry.document, data=data))


def _wants_a_workspace(entry: Entry) -> bool:
    return entry.kind == "App" and str(entry.document.data.get("workspace")).lower() in ("true", "yes", "on")


def _workspace(user: Entry) -> Entry:
    data = {"apiVersion": "mlyard/v1", "kind": "Volume", "name": WORKSPACE, "size": _WORKSPACE_SIZE}
    return Entry("Volume", WORKSPACE, user.folder, documents.Document(data, user.document.start))


def _matches(entry: Entry, glob: str) -> bool:
    path = entry.file
    return fnmatch.fnmatchcase(entry.name, glob) or any(fnmatch.fnmatchcase(path, each) for each in (glob, f"{glob}/*"))


def _names_and_paths(entries: Iterable[Entry]) -> set[str]:
    files = {entry.file: entry.name for entry in entries}
    return {*files, *files.values(), *(file.rpartition("/")[0] for file in files)}
