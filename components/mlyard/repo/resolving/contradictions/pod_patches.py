"""Find what a `podPatch` undoes of the other fields."""

from collections.abc import Iterator

from mlyard.api import resources
from mlyard.documents import Fault
from mlyard.model import Container, Role, patches


def faults(role: Role, *, must_end: bool) -> Iterator[Fault]:
    """`must_end` says that the run waits for the role's pods to end."""
    pod = patches.pod(role.container)
    for each in pod.children("containers"):
        if each.name == resources.MAIN_CONTAINER:
            yield from _replaced_fields(each, role.container)
        elif "image" not in each.fields:
            yield each.path, f"adds a container {each.name} with no image; to patch mlyard's own, name it main"
        elif must_end:
            fix = "for a sidecar, move it to `initContainers` with `restartPolicy: Always`"
            yield each.path, f"{each.name} runs beside the program, and the task ends only when this does too; {fix}"
    selector = pod.child("nodeSelector")
    chosen = selector.fields.get(resources.POOL)
    if chosen and role.resources.pool not in (None, chosen):
        yield selector.path, f"selects pool {chosen}, and `pool` is {role.resources.pool}; remove this, and set `pool`"


def _replaced_fields(main: patches.Part, container: Container) -> Iterator[Fault]:
    overridden = {"image": ("image",), "command": ("program", "module", "command"), "args": ("args",)}
    for key, fields in overridden.items():
        for field in fields:
            if key in main.fields and getattr(container, field, None):
                yield (*main.path, key), f"replaces what `{field}` says, which then has no effect; keep one of the two"
