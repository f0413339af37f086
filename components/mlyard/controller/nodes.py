"""Give nodes their pool's labels and taints, and later remove exactly those.

A node's taints are one atomic list, which no declarative tool can share with others. So each node remembers in an
annotation what was added to it.
"""

import json

from mlyard.api import Object, resources
from mlyard.cluster.api import Api

_ADDED = f"{resources.GROUP}/added"


def mark(api: Api, node: Object, pool: Object | None) -> None:
    """Make the node a member of this pool, or of none."""
    spec, remembered = pool["spec"] if pool else {}, resources.annotations_of(node).get(_ADDED)
    added = json.loads(remembered or '{"labels": {}, "taints": []}')
    labels, taints = resources.labels_of(node), node.get("spec", {}).get("taints", [])

    # Each label that was set maps to the value that it had before.
    wanted_labels = spec.get("labels", {})
    before = {key: added["labels"].get(key, labels.get(key)) for key in wanted_labels}
    changes = {key: old for key, old in added["labels"].items() if key not in wanted_labels} | wanted_labels

    # A node may be born with mlyard's own taint.
    ours = [*added["taints"], resources.GPU_TAINT] if pool else added["taints"]
    others = [taint for taint in taints if taint not in ours]
    new = [taint for taint in spec.get("taints", []) if _identity(taint) not in map(_identity, others)]

    memory = json.dumps({"labels": before, "taints": new}, sort_keys=True) if pool else None
    is_labelled = all(labels.get(key) == value for key, value in changes.items())
    is_tainted = sorted(map(_identity, taints)) == sorted(map(_identity, others + new))
    if not (is_labelled and is_tainted and memory == remembered):
        # With the version, the write fails if someone else has changed the taints meanwhile.
        version = node["metadata"]["resourceVersion"]
        metadata = {"resourceVersion": version, "labels": changes, "annotations": {_ADDED: memory}}
        api.patch(node, {"metadata": metadata, "spec": {"taints": others + new}})


def _identity(taint: Object) -> tuple[str, str]:
    return taint["key"], taint["effect"]
