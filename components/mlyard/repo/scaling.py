"""Which field is a spec's size, and editing it."""

import re

from mlyard import spec
from mlyard.errors import MlyardError
from mlyard.repo.edits import Draft
from mlyard.repo.problems import suggestion
from mlyard.spec.values import size_in_bytes


def scale(draft: Draft, model: spec.Spec, part: str, size: str, stack: str | None) -> None:
    """`size` is a number, or with a sign a change of the present one."""

    def resized(present: int, least: int) -> int:
        wanted = present * (size[0] in "+-") + int(size)
        if wanted < least:
            raise MlyardError(f"{model.name} has {present}, and cannot have {wanted}. To remove it, delete its spec.")
        return wanted

    if isinstance(model, spec.NodePool):
        field, value = _pool_size(model, resized(model.nodes.size, 1))
    else:
        roles = {role.name: role for role in model.roles}
        if not roles:
            raise MlyardError(f"{model.name} is a {model.kind}. Use `mlyard resize {model.name} SIZE`.")
        if not (
            role := roles.get(part or (next(iter(roles)) if len(roles) == 1 or isinstance(model, spec.Run) else ""))
        ):
            raise MlyardError(
                f"Say which part of {model.name} to scale, as {model.name}/PART; {suggestion(part, roles)}"
            )
        field, value = ".".join([*role.path, "replicas"]), str(resized(getattr(role.resources, "replicas", 1), 0))
    draft.set_field(model.name, field, value, stack)


def resize(draft: Draft, model: spec.Spec, size: str, stack: str | None) -> None:
    if not isinstance(model, spec.Volume):
        raise MlyardError(f"{model.name} is a {model.kind}. Use `mlyard scale {model.name} N`.")
    if not model.is_ours:
        raise MlyardError(f"mlyard only mounts {model.name}. Grow it where it is kept.")
    try:
        shrinks = size_in_bytes(size) < size_in_bytes(str(model.size))
    except ValueError as error:
        raise MlyardError(str(error)) from None
    if shrinks:
        raise MlyardError(
            f"{model.name} has {model.size}, and a volume cannot shrink. Give a larger size, with its unit."
        )
    draft.set_field(model.name, "size", size, stack)


def _pool_size(pool: spec.NodePool, size: int) -> tuple[str, str]:
    if not pool.nodes.names:
        return "nodes.karpenter.max" if pool.nodes.karpenter else "nodes.count", str(size)
    names = list(pool.nodes.names[:size])
    while len(names) < size:
        if not (last := re.fullmatch(r"(.*?)(\d+)", names[-1])):
            raise MlyardError(f"No name follows from {names[-1]}. Add the node under nodes.names of {pool.name}.")
        number = max(int(found[1]) for name in names if (found := re.fullmatch(rf"{re.escape(last[1])}(\d+)", name)))
        names.append(f"{last[1]}{number + 1:0{len(last[2])}}")
    return "nodes.names", f"[{', '.join(names)}]"
