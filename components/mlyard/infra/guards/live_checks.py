"""Find the faults in specs that only the live cluster shows. Left to Pulumi, each would fail an update midway."""

from collections.abc import Iterator
from http import HTTPStatus

from mlyard.api import Object, resources
from mlyard.api.pools import PoolSpec
from mlyard.cluster.api import Api, ApiError
from mlyard.infra.guards.change import CLAIM, Change
from mlyard.kinds.index import KINDS
from mlyard.pods import claims
from mlyard.problems import Problem, suggestion


def problems(api: Api, change: Change) -> list[Problem]:
    return [*_pools_against_nodes(change), *_bad_patches(api, change), *_claims_can_grow(api, change)]


def _pools_against_nodes(change: Change) -> Iterator[Problem]:
    stack = change.stack
    owners: dict[str, str] = {}
    nodes = {name: node for (kind, _, name), node in change.live.items() if kind == "Node"}
    fix = "run `mlyard sandbox start` to add it" if stack.settings.cluster.sandbox else "see `kubectl get nodes`"
    has_karpenter = ("CustomResourceDefinition", None, "nodepools.karpenter.sh") in change.live
    pools = {name: pool for (kind, _, name), pool in change.wanted.items() if kind == "Pool"}
    karpenters = (obj for obj in change.wanted.values() if obj["apiVersion"].startswith("karpenter."))
    on_karpenter = {resources.labels_of(obj)[resources.NAME] for obj in karpenters}
    for name, pool in pools.items():
        problem = stack.specs[name].document.problem
        for index, node in enumerate(pool["spec"].get("names", ())):
            if node not in nodes:
                message = f"the cluster has no node {node!r}; {suggestion(node, nodes, fix)}"
                yield problem(("nodes", "names", index), message)
        spec = PoolSpec.model_validate(pool["spec"])
        for node in [node for node in nodes if spec.selects(nodes[node])]:
            if owners.setdefault(node, name) != name:
                yield problem(("nodes",), f"node {node} is also in pool {owners[node]}; keep it in one")
        if name in on_karpenter and not has_karpenter:
            yield problem(("nodes", "karpenter"), "the cluster has no Karpenter; install it first")
    # A node that is closed to all pods, such as a control plane's, is no place for them either.
    closing = {node: pools[name]["spec"].get("taints", []) for node, name in owners.items()}
    taints = (closing.get(name, node.get("spec", {}).get("taints", [])) for name, node in nodes.items())
    if any(closing.values()) and all(any(map(_closes_for_good, its)) for its in taints):
        name = next(owners[node] for node in closing if closing[node])
        message = "with these, no node is left for pods that need no GPU, mlyard's own among them; write `taints: []`"
        yield stack.specs[name].document.problem(("taints",), message)


def _closes_for_good(taint: Object) -> bool:
    """Pass over the taints that Kubernetes sets and lifts itself. After an outage, every node has one for a moment."""
    return taint["effect"] != "PreferNoSchedule" and not taint["key"].startswith("node.kubernetes.io/")


def _bad_patches(api: Api, change: Change) -> Iterator[Problem]:
    """Try each `podPatch` on the API server. For a job, it would otherwise refuse the pod long after `up`."""
    stack = change.stack
    namespace = stack.namespace if ("Namespace", None, stack.namespace) in change.live else "default"
    for resolved in stack.specs.values():
        if not any(role.container.pod_patch for role in resolved.spec.roles):
            continue
        for role, template in KINDS[resolved.spec.kind].pod_templates(stack, resolved):
            if not role.container.pod_patch:
                continue
            trial = {"kind": "PodTemplate", "metadata": {"name": "mlyard", "namespace": namespace}}
            try:
                api.create(trial | {"template": template}, dry_run=True)
            except ApiError as error:
                if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                    is_own = getattr(role.resources, "pod_patch", None) is not None
                    field = (*role.path, "podPatch") if is_own else ("podPatch",)
                    yield resolved.document.problem(field, f"Kubernetes refuses the patched pod: {error}")


def _claims_can_grow(api: Api, change: Change) -> Iterator[Problem]:
    """Try growing each claim. The API server would refuse too, but only once the rest of the update is applied."""
    for live, wanted in change.own(CLAIM):
        resolved = change.stack.specs.get(live["metadata"]["name"])
        if not (resolved and wanted and claims.shrinks(wanted, live)):
            continue
        if not claims.fixed_field_changed(change.as_declared(live, wanted), wanted):
            try:
                api.patch(live, {"spec": {"resources": wanted["spec"]["resources"]}}, dry_run=True)
            except ApiError as error:
                if not error.is_denied:
                    yield resolved.document.problem(("size",), f"cannot grow: {error}; put back {claims.size(live)}")
