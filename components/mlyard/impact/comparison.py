"""One stack before and after, to its part of the report."""

import collections
import difflib
import hashlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from mlyard.impact import effects, outlines
from mlyard.impact.outlines import Outline, Side
from mlyard.impact.report import PLATFORM, Change, Demand, Effect, Pool, StackReport
from mlyard.render import text
from mlyard.repo import Stack
from mlyard.repo.content import gaps
from mlyard.spec import resources
from mlyard.spec.resources import Key, Object

_Objects = dict[Key, Object]
_DOCUMENT = re.compile(
    r"(?P<folder>docs?)/.*|.*(?P<ending>\.(?:md|rst|adoc))|(?:.*/)?(?P<name>(?:README|LICEN[CS]E|CHANGELOG)(?:\.txt)?)",
    re.IGNORECASE | re.DOTALL,
)
_MOVES = {
    "mlyard:cluster.context": "its context changes; if that is another cluster, up refuses",
    "mlyard:cluster.sandbox": "it moves onto or off the sandbox, and what it has deployed stays behind",
    "project": "the project is renamed; up refuses to take over the objects of the old one",
}


def compare(
    stack: Stack, before: Side, after: Side, idle: tuple[Collection[str], Collection[str]] = ((), ())
) -> StackReport:
    """`idle` names the jobs, before and after, whose runs have ended and so hold no GPU."""
    old, new = _by_spec(before.objects), _by_spec(after.objects)
    changes = [
        _change(kind, name, old.get((kind, name), {}), new.get((kind, name), {}), before, after)
        for kind, name in old | new
        # A new stack's own parts would only bury its specs.
        if old.get((kind, name)) != new.get((kind, name)) and (kind != PLATFORM or (kind, name) in old)
    ]
    was, becomes = (side.settings["fields"] if side.settings else None for side in (before, after))
    notes = [note for field, note in _MOVES.items() if was and becomes and was.get(field) != becomes.get(field)]
    if before.specs and not after.specs and stack.settings.include != ("*",):
        notes.append("its include leaves out every spec, so up refuses")
    return StackReport(
        name=stack.name,
        changes=sorted(changes, key=lambda change: (change.effect.rank, change.name)),
        pools=list(_pools(stack, before, after, idle)),
        builds=sorted(_images(after)[0] - _images(before)[0]) if stack.settings.images.builder != "none" else [],
        copies=sorted(_images(after)[1] - _images(before)[1]),
        notes=notes,
    )


def _by_spec(objects: Iterable[Object]) -> dict[tuple[str, str], _Objects]:
    grouped: dict[tuple[str, str], _Objects] = collections.defaultdict(dict)
    for obj in objects:
        labels = resources.labels_of(obj)
        grouped[labels.get(resources.KIND, PLATFORM), labels[resources.NAME]][resources.key_of(obj)] = obj
    return dict(grouped)


def _change(kind: str, name: str, old: _Objects, new: _Objects, before: Side, after: Side) -> Change:
    pairs = [(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    outcomes = [effects.of_object(*pair) for pair in pairs]
    outcomes += [] if new else [effects.Outcome(Effect.STOPS)]
    return Change(
        kind=kind,
        name=name,
        effect=min((each.effect for each in outcomes), key=lambda each: each.rank) if old else Effect.STARTS,
        causes=_causes(kind, name, before, after),
        notes=[each.note for each in outcomes if each.note]
        + _crowding(name, before, after)
        + _documents(name, before, after),
        diff="".join(_diff(*pair) for pair in pairs),
    )


def _crowding(pool: str, before: Side, after: Side) -> list[str]:
    """Name what a smaller pool can no longer hold at once. What it cannot hold at all is an error."""
    was, has = (side.specs[pool]["offers"] if pool in side.specs else 0 for side in (before, after))
    if not 0 < has < was:
        return []
    asks = {name: each["asks"][pool] for name, each in after.specs.items() if each["asks"].get(pool)}
    listed = ", ".join(f"{name} ({count})" for name, count in asks.items())
    return [f"its {has} GPUs no longer fit these at once, so jobs will queue: {listed}"] * (sum(asks.values()) > has)


def _documents(name: str, before: Side, after: Side) -> list[str]:
    """Suggest `exclude` where nothing but documents has changed in a spec's code."""
    if name not in before.specs or name not in after.specs:
        return []
    changed = outlines.changed_code(before.specs[name], after.specs[name])
    matches = [_DOCUMENT.fullmatch(file) for file in changed]
    if not changed or not all(matches):
        return []
    patterns = {each["folder"] or each["name"] or f"*{each['ending']}" for each in matches if each}
    listed = json.dumps(sorted(map(gaps.shown, patterns)), ensure_ascii=False)
    return [f"only documents changed in its code; to leave them out, add `exclude: {listed}` to its `code`"]


def _causes(kind: str, name: str, before: Side, after: Side) -> list[str]:
    old, new = (each if (each := side.specs.get(name)) and each["kind"] == kind else None for side in (before, after))
    if kind != PLATFORM and not (old and new):
        return ["added to the stack" if new else "removed from the stack"]
    causes = outlines.edits(old, new) if old and new else []
    for used in new["uses"] if new and not causes else ():
        if used in before.specs:
            causes += [f"{used}: {edit}" for edit in outlines.edits(before.specs[used], after.specs[used])]
    if not causes and before.settings and after.settings:
        causes = outlines.edits(before.settings, after.settings)
    if not causes and old and new and old["uses"] != new["uses"]:
        causes = [f"it now uses {', '.join(new['uses']) or 'no pool'}"]
    return causes or ["no edit: mlyard renders it differently now"]


def _diff(old: Object | None, new: Object | None) -> str:
    kind, _, name = resources.key_of(old or new or {})
    return "".join(difflib.unified_diff(_lines(old), _lines(new), f"{kind}/{name}", f"{kind}/{name}"))


def _lines(obj: Object | None) -> list[str]:
    """Sort keys, as Pulumi's state does, and give a job's encoded files by their hashes."""
    if obj is None:
        return []
    if obj["kind"] == "Submission":
        files = {
            key: hashlib.sha256(each.encode()).hexdigest()[:16] for key, each in obj["spec"].get("files", {}).items()
        }
        obj = obj | {"spec": obj["spec"] | {"files": files}}
    return text.as_yaml([obj], sort_keys=True).splitlines(keepends=True)


def _images(side: Side) -> tuple[set[str], set[str]]:
    everything = [*side.specs.values(), *filter(None, [side.settings])]
    builds = {image for outline in everything for image in outline["builds"]}
    return builds, {image for outline in everything for image in outline["copies"]}


def _pools(stack: Stack, before: Side, after: Side, idle: tuple[Collection[str], Collection[str]]) -> Iterator[Pool]:
    for name in sorted({name for side in (before, after) for name, each in side.specs.items() if each["offers"]}):
        yield Pool(
            name=name,
            simulated=stack.settings.cluster.gpus == "simulated",
            currency=stack.settings.prices.currency,
            before=_demand(name, before.specs, idle[0]),
            after=_demand(name, after.specs, idle[1]),
        )


def _demand(pool: str, specs: Mapping[str, Outline], idle: Collection[str]) -> Demand:
    if pool not in specs:
        return Demand()
    asked = sum(outline["asks"].get(pool, 0) for name, outline in specs.items() if name not in idle)
    price = specs[pool]["price"]
    return Demand(
        asked=asked, capacity=specs[pool]["offers"], cost_per_hour=None if price is None else round(asked * price, 4)
    )
