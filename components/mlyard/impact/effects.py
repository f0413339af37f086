"""What Kubernetes, and the controller, do when one object becomes another."""

from typing import NamedTuple

from mlyard.impact.report import Effect
from mlyard.render import volumes
from mlyard.spec import resources
from mlyard.spec.resources import Object

_SERVERS = ("Deployment", "DaemonSet", "StatefulSet")
_MIG_LAYOUT = "nvidia.com/mig.config"
_RECORDS = {"Namespace": "every volume and the record of runs", "CustomResourceDefinition": "the record of runs"}


class Outcome(NamedTuple):
    effect: Effect
    note: str = ""


def of_object(old: Object | None, new: Object | None) -> Outcome:
    """Judge two objects that differ. None is an object that is not there."""
    if old is None:
        return Outcome(Effect.UPDATES)
    kind = old["kind"]
    if kind == "PersistentVolumeClaim":
        return _of_claim(old, new)
    if kind in _RECORDS and new is None and resources.is_protected(old):
        return Outcome(Effect.DELETES_DATA, f"{_RECORDS[kind]} would go, so up refuses")
    if kind == "Submission" and (new is None or new["spec"]["runId"] != old["spec"]["runId"]):
        note = "it is protected, so up refuses until its run has ended" if resources.is_protected(old) else ""
        later = "it has a schedule, so the new version runs from the next tick" * bool(
            new and "schedule" in new["spec"]
        )
        return Outcome(Effect.RERUNS if new else Effect.STOPS, note or later)
    if kind == "Pool" and new and _MIG_LAYOUT in new["spec"]["labels"]:
        is_resliced = old["spec"]["labels"].get(_MIG_LAYOUT, "all-disabled") != new["spec"]["labels"][_MIG_LAYOUT]
        if is_resliced:
            return Outcome(Effect.RESTARTS, "the GPU Operator slices its cards anew, which stops every GPU pod on it")
    if kind in _SERVERS and _has_pods(old):
        if new is None or not _has_pods(new):
            return Outcome(Effect.STOPS)
        if new["spec"]["template"] != old["spec"]["template"]:
            return Outcome(Effect.RESTARTS)
    return Outcome(Effect.UPDATES)


def _has_pods(server: Object) -> bool:
    return bool(server["spec"].get("replicas", 1))


def _of_claim(old: Object, new: Object | None) -> Outcome:
    size = volumes.size(old)
    if new is None:
        loss = f"{size} of data at risk: the volume is deleted"
    elif changed := volumes.fixed_field_changed(old, new):
        loss = f"{size} of data at risk: another {changed} means a new, empty volume"
    elif volumes.shrinks(old, new):
        return Outcome(Effect.DELETES_DATA, f"{size} of data at risk: a volume cannot shrink, so up refuses")
    else:
        is_opened = resources.is_protected(old) and not resources.is_protected(new)
        return Outcome(Effect.UPDATES, "it is no longer protected, so a later change may delete it" * is_opened)
    guard = "it is protected, so up refuses" if resources.is_protected(old) else "it is not protected"
    return Outcome(Effect.DELETES_DATA, f"{loss}; {guard}")
