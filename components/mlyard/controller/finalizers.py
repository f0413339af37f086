"""Add and remove a finalizer, which keeps a deleted object until the controller has cleaned up after it."""

from mlyard.api import Object
from mlyard.cluster.api import Api


def hold(api: Api, obj: Object, finalizer: str, *, held: bool) -> None:
    metadata = obj["metadata"]
    finalizers = metadata.get("finalizers", [])
    if (finalizer in finalizers) != held:
        others = [each for each in finalizers if each != finalizer]
        wanted = [*others, finalizer] if held else others
        changes = {"finalizers": wanted, "resourceVersion": metadata["resourceVersion"]}
        api.patch(obj, {"metadata": changes})
