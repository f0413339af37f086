"""Render PersistentVolumeClaims, and compare two of them."""

from mlyard.api import Object
from mlyard.model.values import size_in_bytes
from mlyard.pods.metadata import Owner, compact, protection


def fixed_field_changed(old: Object, new: Object) -> str | None:
    """Return what differs between two claims that Kubernetes cannot change, so that the volume must be replaced."""
    if old["spec"]["accessModes"] != new["spec"]["accessModes"]:
        return "sharing"
    return None if old["spec"].get("storageClassName") == new["spec"].get("storageClassName") else "storage class"


def shrinks(old: Object, new: Object) -> bool:
    return size_in_bytes(size(new)) < size_in_bytes(size(old))


def size(claim: Object) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"])


def claim(owner: Owner, name: str, size: str, storage_class: str | None, *, protect: bool, shared: bool) -> Object:
    modes = ["ReadWriteMany" if shared else "ReadWriteOnce"]
    body = compact(accessModes=modes, storageClassName=storage_class, resources={"requests": {"storage": size}})
    return owner.make("v1", "PersistentVolumeClaim", name, annotations=protection(protect), spec=body)
