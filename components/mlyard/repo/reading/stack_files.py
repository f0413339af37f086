"""Read a Pulumi stack file without Pulumi."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from mlyard import documents, spec
from mlyard.documents import Document, Mapping
from mlyard.model.settings import LOCAL_STACK, SANDBOX_SHARED_CLASS
from mlyard.model.source import OWN_REPOSITORY
from mlyard.model.values import Unquoted
from mlyard.problems import Position, Problem, Severity, closest, suggestion
from mlyard.repo.reading import validation
from mlyard.repo.reading.references import References

PREFIX = "mlyard:"
NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")
NAME_RULE = "a stack's name may have up to 40 of a-z, 0-9 and inner '-'"
_TYPED = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?|0[xob][\da-fA-F]+|True|TRUE|False|FALSE")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?")
_SANDBOX_CLUSTER = {"sandbox": True, "gpus": "simulated", "sharedStorageClass": SANDBOX_SHARED_CLASS}


@dataclasses.dataclass(frozen=True)
class StackFile:
    name: str
    document: Document
    """The `mlyard:` keys, without that prefix."""
    settings: spec.StackSettings | None
    """None if they are not valid."""

    def problem(self, path: documents.FieldPath, message: str, severity: Severity = "error") -> Problem:
        return _with_prefix(self.document.problem(path, message, severity))

    def section(self, key: str) -> dict[str, Any]:
        """Return a setting as it is written, so that specs can be checked even if another setting is wrong."""
        value = self.document.data.get(key)
        return value if isinstance(value, dict) else {}


def read_mapping(path: Path, label: str, problems: list[Problem], raw: bytes | None = None) -> Document | None:
    """Read a file that holds one mapping, or nothing."""
    try:
        parsed = documents.parse(raw or documents.read_bytes(path), label, problems)
    except OSError as error:
        problems.append(Problem(label, 1, "", f"cannot be read: {error.strerror}"))
        return None
    if parsed and (len(parsed) > 1 or not isinstance(parsed[0].data, Mapping)):
        problems.append(parsed[-1].problem((), "must hold one mapping of keys to values"))
        return None
    return None if parsed is None else next(iter(parsed), Document(Mapping(), Position(label, 1)))


def read(name: str, path: Path, root: Path, problems: list[Problem], raw: bytes | None = None) -> StackFile | None:
    problems += misnamed(path.parent, path.suffix, root)
    file = read_mapping(path, path.relative_to(root).as_posix(), problems, raw)
    if file is None:
        return None
    config = file.data.get("config") or Mapping()
    if not isinstance(config, Mapping):
        problems.append(file.problem(("config",), "must be a mapping, with keys such as mlyard:cluster"))
        return None
    problems += [file.problem((key,), "must be indented under `config:`") for key in file.data if PREFIX in key]
    known = [str(field.alias) for field in spec.StackSettings.model_fields.values()]
    ours = Mapping()
    for key, value in config.items():
        owner, _, setting = key.rpartition(":")
        if key.startswith(PREFIX):
            ours.put(setting, value, config.positions[key])
        elif setting in known and (not owner or closest(owner, [PREFIX])):
            message = f"mlyard does not read this; did you mean {PREFIX}{setting}?"
            problems.append(file.problem(("config", key), message))
    document = Document(ours, file.start)
    for field in _respelled_by_pulumi(ours):
        message = "`pulumi config set` would rewrite this value in its own spelling; quote it"
        problems.append(_with_prefix(document.problem(field, message, "warning")))
    return from_document(name, document, root, problems)


def misnamed(folder: Path, suffix: str, root: Path) -> Iterator[Problem]:
    """Warn of files that look like stack files, and that are passed over. Pulumi reads only the project's ending."""
    for path in sorted(folder.glob("[Pp]ulumi.*")):
        found = re.fullmatch(r"pulumi\.(.+)\.(ya?ml|json)", path.name, re.IGNORECASE)
        if found and path.name != (right := f"Pulumi.{found[1]}{suffix}"):
            fix = f"move its settings to {right}" if (folder / right).exists() else f"rename it to {right}"
            message = f"is not read, since this project's stack files are named Pulumi.NAME{suffix}; {fix}"
            yield Problem(path.relative_to(root).as_posix(), 1, "", message, "warning")


def needs_quotes(text: str) -> bool:
    """Say whether Pulumi would respell a value when it saves a stack file, as `1.10` to `1.1` or `007` to `7`."""
    return bool(_TYPED.fullmatch(text)) and not _PLAIN_NUMBER.fullmatch(text)


def _respelled_by_pulumi(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[documents.FieldPath]:
    if isinstance(value, Unquoted) and needs_quotes(value):
        yield path
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _respelled_by_pulumi(item, (*path, step))


def from_document(name: str, document: Document, root: Path, problems: list[Problem]) -> StackFile:
    if _is_on_sandbox(name, document.data.get("cluster") or {}):
        document.data["cluster"] = documents.merged(
            _SANDBOX_CLUSTER, document.data.get("cluster") or {}, document.start
        )
    file = StackFile(name, document, None)
    found: list[Problem] = []
    references = References(name, root, root, {"secret": file.section("secrets")})
    file = StackFile(name, document, validation.validate(spec.StackSettings, document, references, found))
    problems += map(_with_prefix, found)
    problems += _conflicts(file)
    return file


def _is_on_sandbox(name: str, cluster: Any) -> bool:
    if not isinstance(cluster, dict):
        return False
    by_default = name == LOCAL_STACK and not cluster.get("context")
    return str(cluster.get("sandbox", by_default)).lower() in ("true", "yes", "on")


def _conflicts(file: StackFile) -> list[Problem]:
    found = []
    if not NAME.fullmatch(file.name):
        found.append(file.problem((), f"{NAME_RULE}; rename the file"))
    if file.settings is None:
        return found
    registry = file.settings.registry
    if file.settings.images.builder == "pulumi" and not (registry.url or registry.host):
        fix = "add a url or host, or set mlyard:images builder: docker"
        message = f"the pulumi builder cannot push to a node port; {fix}"
        found.append(file.problem(("registry",), message))
    if registry.password and file.settings.secrets[registry.password.secret].existing:
        message = "must be a secret that Pulumi holds, since the builder needs its value"
        found.append(file.problem(("registry", "password"), message))
    if file.settings.ci and file.settings.cluster.sandbox:
        found.append(file.problem(("ci",), "a sandbox would go with its runner; remove this, or name a context"))
    if file.settings.ci and file.settings.ci.lacks_a_region:
        # Only a warning, since a runner of one's own may have a region in its environment.
        message = "Pulumi cannot open an S3 bucket without a region; add one to the URL, as in ?region=us-east-1"
        found.append(file.problem(("ci", "state"), message, "warning"))
    return [*found, *_conflicts_of_the_source(file, file.settings)]


def _conflicts_of_the_source(file: StackFile, settings: spec.StackSettings) -> Iterator[Problem]:
    if not (source := settings.source):
        return
    is_sandbox = settings.cluster.sandbox
    if source.git == OWN_REPOSITORY and source.in_cluster and not is_sandbox:
        yield file.problem(("source", "git"), "only the sandbox can reach this repository on disk; write its URL")
    if source.git.startswith("http://") and source.token:
        yield file.problem(("source", "git"), "the token is sent in plain text; use https", "warning")
    if is_sandbox and source.state:
        yield file.problem(("source", "state"), "the sandbox keeps its stacks' state itself; remove this")
    for name in sorted(settings.secrets_of_the_reconciler):
        if settings.secrets[name].existing:
            fix = f"set it with `mlyard secret set {name} --stack {file.name}`"
            yield file.problem(("secrets", name), f"mlyard:source needs a secret that Pulumi holds; {fix}")
    if not source.in_cluster:
        return
    if not is_sandbox and (file.name == LOCAL_STACK or (settings.backend or "").startswith("file:")):
        fix = "give the stack another name than local, and a backend such as s3://bucket"
        yield file.problem(("source",), f"the stack's state is in a folder, which no pod can reach; {fix}")
    if settings.images.builder == "pulumi":
        message = "needs a Docker engine, which the reconciler of mlyard:source lacks; write docker, or none"
        yield file.problem(("images", "builder"), message)


def unknown_stacks(file: StackFile, settings: spec.StackSettings, known: Collection[str]) -> Iterator[Problem]:
    others = set(known) - {file.name}
    for index, name in enumerate(settings.ci.after if settings.ci else ()):
        if name not in others:
            yield file.problem(("ci", "after", index), f"there is no other stack {name!r}; {suggestion(name, others)}")


def second_owners(files: Iterable[StackFile]) -> Iterator[Problem]:
    """Warn of each stack that would own a platform which another has. Either works alone, so this is no error."""
    owners: dict[str | None, str] = {}
    for file in sorted(files, key=lambda each: each.name != LOCAL_STACK):
        if file.settings and file.settings.cluster.platform:
            context = file.settings.cluster.context
            if (owner := owners.setdefault(context, file.name)) != file.name:
                fault = f"stack {owner} owns the platform of {context or 'the sandbox'} too, so `up` refuses the second"
                yield file.problem(("cluster",), f"{fault}; set `platform: false` in one of them", "warning")


def _with_prefix(problem: Problem) -> Problem:
    return dataclasses.replace(problem, field=problem.field and PREFIX + problem.field)
