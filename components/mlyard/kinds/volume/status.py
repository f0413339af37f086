"""Make a volume's row in `status`."""

from collections.abc import Iterator

from mlyard.api import resources
from mlyard.cluster.workloads.rows import READY, LiveStack, Row
from mlyard.model.values import size_in_bytes
from mlyard.pods import claims


def rows(live: LiveStack, kind: str) -> Iterator[Row]:
    for claim in live.own("PersistentVolumeClaim", kind):
        asked, phase = claims.size(claim), claim["status"]["phase"]
        has, facts = claim["status"].get("capacity", {}).get("storage", asked), [asked]
        if size_in_bytes(has) < size_in_bytes(asked):
            facts.append(f"still growing from {has}")
        if "ReadWriteMany" in claim["spec"]["accessModes"]:
            facts.append("shared")
        if resources.is_protected(claim):
            facts.append("protected")
        yield Row.of(claim, READY if phase == "Bound" else phase, ", ".join(facts))
    for record in live.api.list("ConfigMap", live.stack.namespace, live.stack.labels | {resources.KIND: kind}):
        [(what, where)] = record["data"].items()
        claim = live.here.of("PersistentVolumeClaim").get(where, {})
        phase = "Bound" if what == "nfs" else claim.get("status", {}).get("phase", "Missing")
        yield Row.of(record, READY if phase == "Bound" else phase, f"existing {what} {where}")
