"""Find what makes a pod see or hold other GPUs than the queue counts for it."""

import re
from collections.abc import Iterator

from mlyard.documents import Fault, FieldPath
from mlyard.model import Container, Role, patches
from mlyard.model.patches import Part

_NO_DEVICE = ("", "void", "none")
_OTHERS_CARDS = "cards that the queue gives to others"


def faults(role: Role, *, is_among_gpus: bool) -> Iterator[Fault]:
    container, gpus = role.container, role.resources.gpus
    for path, value in _values(container, "NVIDIA_VISIBLE_DEVICES"):
        if value not in _NO_DEVICE:
            yield path, f"NVIDIA_VISIBLE_DEVICES={value} would show it {_OTHERS_CARDS}; remove it, and ask with `gpus`"
        elif gpus:
            yield path, f"NVIDIA_VISIBLE_DEVICES={value} would hide the GPUs that it holds; remove it"
    for path, value in _values(container, "CUDA_VISIBLE_DEVICES"):
        if gpus and re.fullmatch(r"[\d, -]*", value) and not set(map(str, range(gpus))) <= set(re.split("[, ]", value)):
            fault = f"the pod's own GPUs are numbered from 0, so CUDA_VISIBLE_DEVICES={value} hides some of its {gpus}"
            yield path, f"{fault}; remove it"
    pod = patches.pod(container)
    for each in pod.children("containers") + pod.children("initContainers"):
        security = each.child("securityContext")
        if is_among_gpus and security.fields.get("privileged") is True:
            fix = "add only the `capabilities` that it needs"
            yield (*security.path, "privileged"), f"a privileged container sees {_OTHERS_CARDS}; {fix}"
        yield from _requests(each, role)


def _values(container: Container, name: str) -> Iterator[tuple[FieldPath, str]]:
    if patched := patches.variables(container).get(name):
        if "value" in patched.fields:
            yield patched.path, "" if patched.fields["value"] is None else str(patched.fields["value"])
    elif isinstance(value := container.env.get(name), str):
        yield ("env", name), value


def _requests(patched: Part, role: Role) -> Iterator[Fault]:
    gpus, resources = role.resources.gpus, patched.child("resources")
    amounts = resources.child("requests").fields | resources.child("limits").fields
    for resource, amount in amounts.items():
        if not re.fullmatch(r"nvidia\.com/(gpu.*|mig-.*)", resource):
            continue
        count = int(amount) if re.fullmatch(r"[0-9]{1,9}", str(amount)) else 0
        if patched == patches.main_container(role.container):
            is_counted, fix = count == gpus, "remove this, and set `gpus`"
        elif patched in patches.added_containers(role.container):
            is_counted, fix = count == 0, "run its program in the main container, or as a service of its own"
        else:
            # An ordinary init container has ended before the main one needs the same GPUs.
            is_counted, fix = count <= gpus, "raise `gpus`"
        if not is_counted:
            fault = f"container {patched.name} asks for {count} of {resource}, but the queue and the pool's checks"
            yield resources.path, f"{fault} count only the {gpus} of `gpus`; {fix}"
