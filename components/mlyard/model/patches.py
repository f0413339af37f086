"""Look into a `podPatch`. No model has checked its inside, so a part of the wrong shape counts as left out."""

from typing import Any, NamedTuple

from mlyard.api import resources
from mlyard.model.containers import Container


class Part(NamedTuple):
    """Holds one mapping of a patch."""

    path: tuple[str | int, ...]
    fields: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.fields.get("name"))

    def child(self, key: str) -> "Part":
        found = self.fields.get(key)
        return Part((*self.path, key), found if isinstance(found, dict) else {})

    def children(self, key: str) -> list["Part"]:
        found = self.fields.get(key)
        listed = found if isinstance(found, list) else []
        return [Part((*self.path, key, index), each) for index, each in enumerate(listed) if isinstance(each, dict)]


def pod(container: Container) -> Part:
    return Part(("podPatch",), container.pod_patch).child("spec")


def main_container(container: Container) -> Part | None:
    return next((each for each in pod(container).children("containers") if each.name == resources.MAIN_CONTAINER), None)


def added_containers(container: Container) -> list[Part]:
    """Return the containers that run beside the main one: ordinary ones, and init containers that stay."""
    ordinary = [each for each in pod(container).children("containers") if each.name != resources.MAIN_CONTAINER]
    first = pod(container).children("initContainers")
    return ordinary + [each for each in first if each.fields.get("restartPolicy") == "Always"]


def variables(container: Container) -> dict[str, Part]:
    """Return the variables that the patch gives the main container."""
    main = main_container(container)
    return {each.name: each for each in main.children("env")} if main else {}
