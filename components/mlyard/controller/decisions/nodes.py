"""Give nodes their pool's labels and taints, and later remove exactly those.

A node's taints are one atomic list, which no declarative tool can share with others. So each node remembers in an
annotation what was added to it.
"""

import json

from mlyard.api import Object, resources
from mlyard.api.pools import Pool
from mlyard.controller.decisions.actions import Action, Patch

_ADDED = f"{resources.GROUP}/added"


def mark(node: Object, pool: Pool | None) -> list[Action]:
    """Make the node a member of this pool, or of none."""
    remembered = resources.annotations_of(node).get(_ADDED)
    added = json.loads(remembered or '{"labels": {}, "taints": []}')
    labels, taints = resources.labels_of(node), node.get("spec", {}).get("taints", [])

    # Each label that was set maps to the value that it had before.
    wanted_labels, wanted_taints = (pool.spec.labels, pool.spec.taints) if pool else ({}, ())
    before = {key: added["labels"].get(key, labels.get(key)) for key in wanted_labels}
    changes = {key: old for key, old in added["labels"].items() if key not in wanted_labels} | wanted_labels

    # A node may be born with mlyard's own taint.
    ours = [*added["taints"], resources.GPU_TAINT] if pool else added["taints"]
    others = [taint for taint in taints if taint not in ours]
    new = [taint for taint in wanted_taints if _identity(taint) not in map(_identity, others)]

    memory = json.dumps({"labels": before, "taints": new}, sort_keys=True) if pool else None
    is_labelled = all(labels.get(key) == value for key, value in changes.items())
    is_tainted = sorted(map(_identity, taints)) == sorted(map(_identity, others + new))
    if is_labelled and is_tainted and memory == remembered:
        return []
    metadata = {"labels": changes, "annotations": {_ADDED: memory}}
    return [Patch(node, {"metadata": metadata, "spec": {"taints": others + new}})]


def _identity(taint: Object) -> tuple[str, str]:
    return taint["key"], taint["effect"]
