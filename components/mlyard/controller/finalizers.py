"""Keeping a deleted object until the controller has cleared up after it."""

from mlyard.cluster.api import Api
from mlyard.spec.resources import Object


def hold(api: Api, obj: Object, finalizer: str, *, held: bool) -> None:
    metadata = obj["metadata"]
    finalizers = metadata.get("finalizers", [])
    if (finalizer in finalizers) != held:
        others = [each for each in finalizers if each != finalizer]
        changes = {"finalizers": others + [finalizer] * held, "resourceVersion": metadata["resourceVersion"]}
        api.patch(obj, {"metadata": changes})
