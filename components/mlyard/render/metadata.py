"""Names, labels and annotations of rendered objects."""

from collections.abc import Mapping
from typing import Any

from mlyard import spec
from mlyard.repo import Stack
from mlyard.spec import resources
from mlyard.spec.resources import Object


class Owner:
    """Makes the objects of one spec, or of one part of the platform."""

    def __init__(self, stack: Stack, of: spec.Spec | str, namespace: str | None = None) -> None:
        self._namespace = namespace or stack.namespace
        self.labels = stack.labels | {resources.NAME: of if isinstance(of, str) else of.name}
        self._annotations: dict[str, str] = {}
        if isinstance(of, spec.Spec):
            self.labels[resources.KIND] = of.kind
            # These stay on the objects themselves: in a pod template, a change would restart pods.
            described = of.model_dump(include={"version", "description", "team"}, exclude_none=True)
            self._annotations = {f"{resources.GROUP}/{key}": value for key, value in described.items()}

    def make(
        self,
        api_version: str,
        kind: str,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        cluster_wide: bool = False,
        **body: Any,
    ) -> Object:
        metadata = present(
            name=name,
            namespace=None if cluster_wide else self._namespace,
            labels={**self.labels, **(labels or {})},
            annotations={**self._annotations, **(annotations or {})},
        )
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def present(**fields: Any) -> Object:
    """Return the fields that have something in them. False and 0 are something."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def protection(protect: bool) -> dict[str, str]:
    """Return the annotation by which guards, and Pulumi's `protect`, know an object that holds data."""
    return {resources.PROTECT: str(protect).lower()}
