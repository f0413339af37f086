"""Render a Volume as a PersistentVolumeClaim of the same name, unless someone else keeps its storage."""

from mlyard.api import Object, resources
from mlyard.kinds.volume.spec import Volume
from mlyard.pods import claims
from mlyard.pods.metadata import Owner
from mlyard.resolved import ResolvedSpec, ResolvedStack


def objects(stack: ResolvedStack, resolved: ResolvedSpec[Volume]) -> list[Object]:
    volume, cluster, owner = resolved.spec, stack.settings.cluster, Owner(stack, resolved)
    if not volume.is_ours:
        # Pods mount it directly. This only lets `diff` and `status` know of it.
        source = {"nfs": f"{volume.nfs.server}:{volume.nfs.path}"} if volume.nfs else {"claim": volume.existing_claim}
        return [owner.make("v1", "ConfigMap", resources.volume_record_name(volume.name), data=source)]
    across_nodes = volume.shared and not cluster.single_node
    storage_class = volume.storage_class or (cluster.shared_storage_class if across_nodes else None)
    size = str(volume.size)
    return [claims.claim(owner, volume.name, size, storage_class, protect=volume.protect, shared=across_nodes)]
