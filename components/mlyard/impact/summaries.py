"""Summarize specs in their authors' terms. `up` keeps the summaries in Pulumi's state, for `preview`."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NotRequired, Self, TypedDict

from mlyard import render
from mlyard.api import Object
from mlyard.content import git
from mlyard.kinds.index import KINDS
from mlyard.model import Build, Role, Service
from mlyard.pods import images
from mlyard.resolved import ResolvedSpec, ResolvedStack
from mlyard.text import shown

_LONGEST_VALUE = 200
_MOST_FILES_NAMED = 20
# Each update writes the whole state many times, so a large project is kept there as one hash.
_MOST_FILES_STORED = 300
# The others reach specs through the specs' own fields, or reach no object at all.
_SETTINGS_OF_OBJECTS = {"cluster", "registry", "images", "service_accounts", "expose", "gpu_operator"}


class Summary(TypedDict):
    kind: str
    fields: dict[str, str]
    """Each value by its path, such as `workers.replicas`."""
    parts: list[str]
    """The path of each group of pods."""
    inputs: dict[str, str]
    """A hash of each file, image and secret, by what an author calls it."""
    uses: list[str]
    """The other specs that it is made from, such as pools and volumes."""
    asks: dict[str, int]
    """GPUs, by pool."""
    offers: int
    price: float | None
    """Of one of a pool's GPUs for an hour, or of its share of one."""
    builds: list[str]
    copies: list[str]
    spare: NotRequired[dict[str, int]]
    """Those of a server's `asks` that it may do without."""
    surge: NotRequired[dict[str, int]]
    """The GPUs for a new pod that starts beside the old ones, by pool."""
    code: NotRequired[dict[str, "CodeSummary"]]
    """Each code bundle, by the path of the first part that has it."""
    own_id: NotRequired[str]
    """The run ID that a job would have without its `keepRun`."""


class CodeSummary(TypedDict):
    digest: str
    files: Mapping[str, str] | None
    """A hash of each file, or None if there were too many to store."""


@dataclasses.dataclass(frozen=True)
class StackSummary:
    """Describes a stack before or after a change. With no arguments, the stack does not exist."""

    settings: Summary | None = None
    specs: Mapping[str, Summary] = dataclasses.field(default_factory=dict)
    objects: Sequence[Object] = ()

    @classmethod
    def of(cls, stack: ResolvedStack) -> Self:
        return cls(of_settings(stack), {name: of_spec(stack, name) for name in stack.specs}, render.objects(stack))


def of_settings(stack: ResolvedStack) -> Summary:
    settings = stack.settings
    # `egress` is the sandbox's and reaches no object, so it is never the cause of a change.
    fields = settings.model_dump(
        mode="json", by_alias=True, include=_SETTINGS_OF_OBJECTS, exclude={"cluster": {"egress"}}
    )
    notify = {"mlyard:notify": _digest(settings.notify.model_dump_json().encode())} if settings.notify else {}
    source = {"mlyard:source": _digest(settings.source.model_dump_json().encode())} if settings.source else {}
    return Summary(
        kind="Stack",
        fields={f"mlyard:{path}": value for path, value in _flat(fields)} | {"project": stack.project},
        parts=[],
        inputs=_secrets(stack, settings.secrets) | notify | source,
        uses=[],
        asks={},
        offers=0,
        price=None,
        builds=[_name(images.built(stack, each)) for each in images.own_contexts(stack)],
        copies=[],
    )


def of_spec(stack: ResolvedStack, name: str) -> Summary:
    resolved = stack.specs[name]
    model = resolved.spec
    fields = dict(_flat(model.model_dump(mode="json", by_alias=True, exclude={"api_version", "kind", "name"})))
    inputs = {file: _digest(content) for file, content in resolved.files.items()}
    inputs |= {f"run of {each}": str(stack.specs[each].run_id) for each in getattr(model, "after", ())}
    asks: dict[str, int] = collections.Counter()
    builds: list[str] = []
    copies: list[str] = []
    for role in model.roles:
        inputs |= _secrets(stack, sorted(role.container.secrets))
        for pool in stack.pools_for(role):
            asks[pool.name] += role.replicas * role.resources.gpus
        digest = images.promoted_digest(resolved, role)
        inputs |= {f"promoted image of {role.name}": digest} if digest else {}
        image = role.container.image
        if not isinstance(image, str):
            source = image.build if isinstance(image, Build) else image.requirements or "packages"
            # Arguments are fields. Without them, an edit of one is not also told as an edit of the folder.
            inputs[f"image of {source}"] = resolved.builds[role.path].files_digest
            (copies if digest else builds).append(_name(images.of_role(stack, resolved, role)))
    for pool_name, count in KINDS[model.kind].peak_gpus(stack, resolved):
        asks[pool_name] = max(asks[pool_name], count)
    fields |= {"pin": git.short(resolved.pin.commit)} if resolved.pin else {}
    offers, price = _supply(stack, resolved)
    summary = Summary(
        kind=model.kind,
        fields=fields,
        parts=[".".join(role.path) for role in model.roles],
        inputs=inputs,
        uses=sorted(stack.used_by(model)),
        asks=dict(asks),
        offers=offers,
        price=price,
        builds=builds,
        copies=copies,
    )
    summary["builds"] += [_name(images.built(stack, each)) for each in KINDS[model.kind].helper_builds(stack, resolved)]
    if not model.ends:
        _add_gpus_of_servers(summary, stack, model.roles)
    if resolved.own_id:
        summary["own_id"] = resolved.own_id
    if resolved.code:
        bundles = {".".join(path): bundle for path, bundle in resolved.code.items()}
        summary["code"] = {part: CodeSummary(digest=it.digest, files=it.hashes) for part, it in bundles.items()}
    return summary


def _add_gpus_of_servers(summary: Summary, stack: ResolvedStack, roles: Iterable[Role]) -> None:
    for role in roles:
        for pool in stack.pools_for(role) if role.resources.gpus else ():
            if role.elastic:
                spare = summary.setdefault("spare", {})
                spare[pool.name] = spare.get(pool.name, 0) + role.elastic * role.resources.gpus
            if isinstance(role.container, Service) and role.container.drain:
                summary.setdefault("surge", {})[pool.name] = role.resources.gpus


def to_store(summary: Summary) -> Summary:
    """Return the summary as Pulumi's state keeps it."""
    if "code" not in summary:
        return summary
    code = {
        part: each if len(each["files"] or ()) <= _MOST_FILES_STORED else CodeSummary(digest=each["digest"], files=None)
        for part, each in summary["code"].items()
    }
    return summary | {"code": code}


def changed_code(old: Summary, new: Summary) -> dict[str, str]:
    """Return each file of the code that differs, with how. Where the files are not known, it is just `code`."""
    changed = {}
    for part in old.get("code", {}).keys() & new.get("code", {}).keys():
        before, after = old["code"][part], new["code"][part]
        if before["digest"] == after["digest"]:
            continue
        if before["files"] is None or after["files"] is None:
            changed["code"] = "changed"
        else:
            changed |= _differences(before["files"], after["files"])
    return dict(sorted(changed.items()))


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    differences = {}
    for name in {**new, **old}:
        if name not in old:
            differences[name] = "added"
        elif name not in new:
            differences[name] = "removed"
        elif old[name] != new[name]:
            differences[name] = "changed"
    return differences


def edits(old: Summary, new: Summary) -> list[str]:
    """Return what differs, as in `workers.replicas 2 → 4` and `train.py changed`."""
    # A part that comes or goes as a whole, such as a service, is one edit.
    parts = sorted(set(old["parts"]) ^ set(new["parts"]))
    found = [f"{part} {'added' if part in new['parts'] else 'removed'}" for part in parts]
    for path in new["fields"] | old["fields"]:
        before, after = old["fields"].get(path), new["fields"].get(path)
        if before != after and not path.startswith(tuple(f"{part}." for part in parts)):
            found.append(f"{path} {'(none)' if before is None else before} → {'(none)' if after is None else after}")
    found += [f"{name} {how}" for name, how in _differences(old["inputs"], new["inputs"]).items()]
    files = [f"{shown(name)} {how}" for name, how in changed_code(old, new).items()]
    found += files[:_MOST_FILES_NAMED]
    if len(files) > _MOST_FILES_NAMED:
        found.append(f"{len(files) - _MOST_FILES_NAMED} more files of the code")
    return found


def _supply(stack: ResolvedStack, resolved: ResolvedSpec) -> tuple[int, float | None]:
    pool = stack.pools.get(resolved.spec.name)
    if pool is None or pool.gpu is None:
        return 0, None
    price = stack.settings.prices.of_pool(pool)
    return pool.capacity, price and pool.price_of_a_share(price)


def _secrets(stack: ResolvedStack, names: Iterable[str]) -> dict[str, str]:
    return {f"secret {name}": _digest(stack.settings.secrets[name].model_dump_json().encode()) for name in names}


def _flat(value: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(item, f"{prefix}.{key}" if prefix else key)
    elif value is not None and value != []:
        text = _written(value)
        yield prefix, text if len(text) <= _LONGEST_VALUE else f"{text[:60]}… ({_digest(text.encode())[:6]})"


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    is_plain = isinstance(value, str) and value and value == value.strip() and not set(value) & set(',"[(')
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _name(reference: str) -> str:
    return reference.rpartition("/")[2]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
