"""Faults in specs that only the live cluster can show. Left to Pulumi, each would fail an update midway."""

from collections.abc import Iterator
from http import HTTPStatus

from mlyard import spec
from mlyard.cluster import usage
from mlyard.cluster.api import Api, ApiError
from mlyard.infra.change import CLAIM, Change
from mlyard.render import spark, volumes
from mlyard.repo import Problem
from mlyard.repo.problems import suggestion
from mlyard.spec import resources


def problems(api: Api, change: Change) -> list[Problem]:
    return [*_pools_against_nodes(change), *_bad_patches(api, change), *_claims_can_grow(api, change)]


def _pools_against_nodes(change: Change) -> Iterator[Problem]:
    stack = change.stack
    owners: dict[str, str] = {}
    nodes = {name: node for (kind, _, name), node in change.live.items() if kind == "Node"}
    fix = "run `mlyard sandbox start` to add it" if stack.settings.cluster.sandbox else "see `kubectl get nodes`"
    has_karpenter = ("CustomResourceDefinition", None, "nodepools.karpenter.sh") in change.live
    pools = {name: pool for (kind, _, name), pool in change.wanted.items() if kind == "Pool"}
    for name, pool in pools.items():
        problem = stack.specs[name].document.problem
        for index, node in enumerate(pool["spec"].get("names", ())):
            if node not in nodes:
                yield problem(
                    ("nodes", "names", index), f"the cluster has no node {node!r}; {suggestion(node, nodes, fix)}"
                )
        for node in [node for node in nodes if usage.is_member(nodes[node], pool)]:
            if owners.setdefault(node, name) != name:
                yield problem(("nodes",), f"node {node} is also in pool {owners[node]}; keep it in one")
        if ("NodePool", None, stack.pools[name].object_name) in change.wanted and not has_karpenter:
            yield problem(("nodes", "karpenter"), "the cluster has no Karpenter; install it first")
    # A node that is closed to all pods, such as a control plane's, is no place for them either.
    closing = {node: pools[name]["spec"].get("taints", []) for node, name in owners.items()}
    taints = (closing.get(name, node.get("spec", {}).get("taints", [])) for name, node in nodes.items())
    if any(closing.values()) and all(any(each["effect"] != "PreferNoSchedule" for each in its) for its in taints):
        name = next(owners[node] for node in closing if closing[node])
        message = "with these, no node is left for pods that need no GPU, mlyard's own among them; write `taints: []`"
        yield stack.specs[name].document.problem(("taints",), message)


def _bad_patches(api: Api, change: Change) -> Iterator[Problem]:
    """Only the API server knows what a pod may hold, and for a job it would say so long after `up`."""
    stack = change.stack
    namespace = stack.namespace if ("Namespace", None, stack.namespace) in change.live else "default"
    for (kind, _, _), obj in change.wanted.items():
        resolved = stack.specs.get(resources.labels_of(obj)[resources.NAME])
        if resolved is None or kind not in ("Deployment", "Submission"):
            continue
        if plan := obj["spec"].get("experiment"):
            by_role = {"server": plan["servers"][0]["template"], "client": plan["client"]}
            pairs = [(role, by_role[role.name]) for role in resolved.spec.roles]
        elif isinstance(resolved.spec, spec.SparkJob) and kind == "Submission":
            pairs = spark.templates(stack, resolved, {})
        else:
            jobs = (each["template"] for each in obj["spec"]["template"].get("replicatedJobs", ()))
            templates = [each["spec"]["template"] for each in (jobs if kind == "Submission" else [obj])]
            if kind == "Submission" and isinstance(resolved.spec, spec.Run):
                pairs = list(zip(resolved.spec.roles, templates, strict=True))
            else:
                by_path = {("services", resources.labels_of(each).get(resources.SERVICE)): each for each in templates}
                pairs = [(role, by_path[role.path]) for role in resolved.spec.roles if role.path in by_path]
        for role, template in [pair for pair in pairs if pair[0].container.pod_patch]:
            trial = {"kind": "PodTemplate", "metadata": {"name": "mlyard", "namespace": namespace}}
            try:
                api.create(trial | {"template": template}, dry_run=True)
            except ApiError as error:
                if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                    is_own = getattr(role.resources, "pod_patch", None) is not None
                    field = (*role.path, "podPatch") if is_own else ("podPatch",)
                    yield resolved.document.problem(field, f"Kubernetes refuses the patched pod: {error}")


def _claims_can_grow(api: Api, change: Change) -> Iterator[Problem]:
    """The API server would refuse too, but only once the rest of the update is applied."""
    for live, wanted in change.own(CLAIM):
        resolved = change.stack.specs.get(live["metadata"]["name"])
        if (
            resolved
            and wanted
            and volumes.shrinks(wanted, live)
            and not volumes.fixed_field_changed(change.as_declared(live, wanted), wanted)
        ):
            try:
                api.patch(live, {"spec": {"resources": wanted["spec"]["resources"]}}, dry_run=True)
            except ApiError as error:
                yield resolved.document.problem(("size",), f"cannot grow: {error}; put back {volumes.size(live)}")
