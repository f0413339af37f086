"""Find the state of each spec that a stack has deployed, with a fixed number of API calls."""

import dataclasses
import pkgutil
from collections.abc import Sequence

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes import usage
from mlyard.cluster.workloads import endpoints
from mlyard.cluster.workloads.rollouts import Snapshot
from mlyard.cluster.workloads.rows import LiveStack, Row
from mlyard.errors import MlyardError
from mlyard.kinds.index import KINDS
from mlyard.problems import suggestion
from mlyard.resolved import Stack


def rows(
    api: Api, stack: Stack, names: Sequence[str] = (), *, now: usage.Usage | None = None, here: Snapshot | None = None
) -> list[Row]:
    """Return the rows of these specs, or of all. `now` and `here` save reading again what the caller has just read."""
    live = LiveStack(api, stack, now or usage.Usage(api), here)
    found: list[Row] = [row for name, kind in KINDS.items() for row in pkgutil.resolve_name(kind.status)(live, name)]
    # Runs come last and by name, whatever their kind.
    by_name = {row.name: row for row in sorted(found, key=lambda row: row.name if row.run_id else "")}
    for name in names:
        if name not in by_name:
            otherwise = _unfinished_update(api, stack) or ("" if by_name else "run `mlyard up` first")
            fix = suggestion(name, by_name, otherwise)
            raise MlyardError(f"Stack {stack.name} has deployed nothing named {name!r}; {fix}")
    commit, reachable = deployed_commit(api, stack), endpoints.of_stack(api, stack)
    wanted = [by_name[name] for name in names or by_name]
    # A submitted job is no part of the deployed commit.
    wanted = [it if it.commit or it.submitted_by else dataclasses.replace(it, commit=commit) for it in wanted]
    return [dataclasses.replace(it, endpoints=tuple(reachable[it.name])) for it in wanted]


def notice(api: Api, stack: Stack, *, has_rows: bool) -> str | None:
    """Return what to say beside the rows if they may not be all, or not the newest."""
    if update := _unfinished_update(api, stack):
        return f"Stack {stack.name}: {update}."
    if not has_rows:
        return f"Stack {stack.name} has no spec deployed. If `mlyard up` is going, it is still preparing the cluster."
    return None


def _unfinished_update(api: Api, stack: Stack) -> str | None:
    namespace = api.get("Namespace", stack.namespace)
    if since := namespace and resources.annotations_of(namespace).get(resources.UPDATING):
        return f"an update has been going since {since}; if `mlyard up` has failed or was cut off, run it again"
    return None


def deployed_commit(api: Api, stack: Stack) -> str | None:
    """Return the commit of the last `up` that applied all its objects."""
    namespace = api.get("Namespace", stack.namespace)
    return resources.annotations_of(namespace).get(resources.COMMIT) if namespace else None
