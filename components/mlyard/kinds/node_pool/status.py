"""Make a pool's row in `status`."""

from http import HTTPStatus

from mlyard.api import Object, resources
from mlyard.cluster.api import ApiError
from mlyard.cluster.nodes import gpus, usage
from mlyard.cluster.workloads.rollouts import Snapshot
from mlyard.cluster.workloads.rows import INCOMPLETE, READY, LiveStack, Row


def rows(live: LiveStack, kind: str) -> list[Row]:
    if not live.stack.settings.cluster.platform:
        return []
    system = Snapshot(live.api, resources.SYSTEM_NAMESPACE)
    try:
        records = [each for each in live.own("Pool", kind, system) if each["metadata"]["name"] in live.usage.pools]
        return [_row(live, system, record) for record in records]
    except ApiError as error:
        # Someone with rights in the stack's namespace alone still sees the other kinds.
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return []


def _row(live: LiveStack, system: Snapshot, record: Object) -> Row:
    name = record["metadata"]["name"]
    pool, problem = live.usage.pools[name].spec, live.usage.pools[name].status.problem
    members = [live.usage.nodes[each] for each in live.usage.members(name)]
    ready = [node for node in members if resources.condition(node, "Ready")]
    detail = f"{len(ready)}{' of up to ' if pool.elastic else '/'}{pool.nodes} nodes"
    if gpu := pool.gpu:
        offered = sum(usage.usable(node).get(resource, 0) for node in ready for resource in pool.offers)
        unit = "GPUs" if sum(pool.offers.values()) == gpu["perNode"] else "shares of GPUs"
        declared = sum(pool.offers.values()) * (len(ready) if pool.elastic else pool.nodes)
        detail += f", {offered}/{declared} {'simulated ' if pool.simulated else ''}{gpu['model']} {unit}"
    faults = list(gpus.mismatches(live.usage, name))
    if problem:
        faults.insert(0, f"held back: {problem}")
    plugin = system.of("DaemonSet").get(f"mlyard-pool-{name}")
    trouble = system.progress(plugin).trouble if plugin and faults else None
    return Row.of(record, INCOMPLETE if faults else READY, "; ".join([detail, *faults[:3]]), trouble)
