"""A Volume is a PersistentVolumeClaim of the same name."""

from mlyard import spec
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec.resources import Object


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    volume = resolved.spec
    assert isinstance(volume, spec.Volume)
    cluster = stack.settings.cluster
    across_nodes = volume.shared and not cluster.single_node
    storage_class = volume.storage_class or (cluster.shared_storage_class if across_nodes else None)
    owner = Owner(stack, volume)
    return [claim(owner, volume.name, volume.size, storage_class, protect=volume.protect, shared=across_nodes)]


def claim(owner: Owner, name: str, size: str, storage_class: str | None, *, protect: bool, shared: bool) -> Object:
    body = present(
        accessModes=["ReadWriteMany" if shared else "ReadWriteOnce"],
        storageClassName=storage_class,
        resources={"requests": {"storage": size}},
    )
    return owner.make("v1", "PersistentVolumeClaim", name, annotations=protection(protect), spec=body)
