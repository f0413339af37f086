"""A Volume is a PersistentVolumeClaim of the same name, unless its storage is someone else's."""

from mlyard import spec
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec.resources import Object
from mlyard.spec.values import size_in_bytes


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    volume = resolved.spec
    assert isinstance(volume, spec.Volume)
    cluster, owner = stack.settings.cluster, Owner(stack, resolved)
    if not volume.is_ours:
        # Pods mount it directly. This only lets `diff` and `status` know of it.
        source = {"nfs": f"{volume.nfs.server}:{volume.nfs.path}"} if volume.nfs else {"claim": volume.existing_claim}
        return [owner.make("v1", "ConfigMap", f"mlyard-volume-{volume.name}", data=source)]
    across_nodes = volume.shared and not cluster.single_node
    storage_class = volume.storage_class or (cluster.shared_storage_class if across_nodes else None)
    return [claim(owner, volume.name, str(volume.size), storage_class, protect=volume.protect, shared=across_nodes)]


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
    body = present(
        accessModes=["ReadWriteMany" if shared else "ReadWriteOnce"],
        storageClassName=storage_class,
        resources={"requests": {"storage": size}},
    )
    return owner.make("v1", "PersistentVolumeClaim", name, annotations=protection(protect), spec=body)
