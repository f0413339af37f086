"""Spec documents and a stack file to a resolved stack, with every problem on the way."""

import dataclasses
import fnmatch
import graphlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from mlyard import spec
from mlyard.repo import builds, checks, documents, exposure, git, pins, pool_checks, programs, validation
from mlyard.repo.problems import Problem, suggestion
from mlyard.repo.references import References
from mlyard.repo.resolved import ResolvedSpec, ResolvedStack
from mlyard.repo.spec_files import Contents, Entry
from mlyard.repo.stack_files import StackFile
from mlyard.spec.apps import WORKSPACE

_WORKSPACE_SIZE = "20Gi"


class Resolver:
    """Resolves stacks from one reading of the spec files, hashing each build context once."""

    def __init__(self, project: str, root: Path, contents: Contents, history: git.History | None = None) -> None:
        self._project = project
        self._root = root
        self.contents = contents
        self._pins = pins.Pins(history or git.History(root))
        self._contexts: dict[tuple[Path, frozenset[tuple[str, str]]], builds.BuildContext] = {}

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
            references = References(file.name, root, entry.folder, names, excluded, entry.has_files)
            if resolved := self._resolve_spec(entry, document, references, problems):
                if entry.revision:
                    pin = pins.pinned(file, resolved.spec, resolved.builds, entry.revision, problems)
                    resolved = dataclasses.replace(resolved, pin=pin)
                specs.setdefault(entry.name, resolved)
        if file.settings is None:
            return None

        stack = ResolvedStack(self._project, file.name, self._root, file.settings, _with_run_ids(specs, problems))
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

    def _resolve_spec(
        self, entry: Entry, document: documents.Document, references: References, problems: list[Problem]
    ) -> ResolvedSpec | None:
        model = validation.validate(spec.KINDS[entry.kind], document, references, problems)
        if model is None:
            return None
        contexts, files = {}, {}
        field: documents.FieldPath = ()
        try:
            for role in model.roles:
                if isinstance(image := role.container.image, spec.Build):
                    field = ("image",) if isinstance(model, spec.Container) else (*role.path, "image")
                    contexts[role.path] = self._context(entry.folder, image)
            if isinstance(model, spec.Run) and entry.has_files:
                field = ("program",)
                files = programs.collect(model, entry.folder, references.root)
            if isinstance(model, spec.ServingExperiment) and model.load.http and model.load.http.body_file:
                field = ("load", "http", "bodyFile")
                files = programs.request_body(model.load.http.body_file, entry.folder, references.root)
        except ValueError as error:
            problems.append(document.problem(field, str(error)))
        except OSError as error:
            problems.append(document.problem(field, f"{error.filename} cannot be read: {error.strerror}"))
        return ResolvedSpec(model, document, contexts, files, None)

    def _context(self, folder: Path, image: spec.Build) -> builds.BuildContext:
        key = ((folder / image.build).resolve(), frozenset(image.args.items()))
        if key not in self._contexts:
            self._contexts[key] = builds.read_context(key[0], image.args)
        return self._contexts[key]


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


def _with_run_ids(specs: dict[str, ResolvedSpec], problems: list[Problem]) -> dict[str, ResolvedSpec]:
    """Give each job its ID, after those of the jobs that it follows."""
    jobs = {name: each.spec for name, each in specs.items() if isinstance(each.spec, spec.Work) and each.spec.ends}
    order = graphlib.TopologicalSorter({name: job.after for name, job in jobs.items()})
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        message = f"these jobs wait for each other: {' after '.join(cycle)}; take one out"
        problems.append(specs[cycle[0]].document.problem(("after",), message))
    specs = dict(specs)
    while ready := order.get_ready():
        order.done(*ready)
        for name in jobs.keys() & ready:
            earlier = [str(specs[each].run_id) if each in specs else "" for each in jobs[name].after]
            if all(
                role.path in specs[name].builds or isinstance(role.container.image, str) for role in jobs[name].roles
            ):
                run_id = programs.run_id(jobs[name], specs[name].files, specs[name].builds, earlier)
                specs[name] = dataclasses.replace(specs[name], run_id=run_id)
    return specs


def _matches(entry: Entry, glob: str) -> bool:
    path = entry.file
    return fnmatch.fnmatchcase(entry.name, glob) or any(fnmatch.fnmatchcase(path, each) for each in (glob, f"{glob}/*"))


def _names_and_paths(entries: Iterable[Entry]) -> set[str]:
    files = {entry.file: entry.name for entry in entries}
    return {*files, *files.values(), *(file.rpartition("/")[0] for file in files)}
