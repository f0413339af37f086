"""Small Kubernetes objects that a real API server accepts."""

from mlyard.api import resources
from mlyard.pods import job_sets

NAMESPACE = "mlyard-local"
GPU = "nvidia.com/gpu"
A, B, C = "a" * 10, "b" * 10, "c" * 10


def pod_spec(gpus=0, cpu=None, memory=None, pool="t4", **more):
    sizes = {name: str(each) for name, each in {GPU: gpus, "cpu": cpu, "memory": memory}.items() if each}
    main = {"name": "main", "image": "python", "resources": {"limits": sizes}}
    place = {"nodeSelector": {resources.POOL: pool}, "tolerations": [{"key": GPU, "operator": "Exists"}]}
    return {"restartPolicy": "Never", "containers": [main], **(place if gpus else {}), **more}


def submission(run_id, name="job", *, roles=None, protect=False, submitted=False, priority=0, team=None, **fields):
    """`roles` gives each role's number of pods and their spec. The first decides the outcome."""
    roles, labels = roles or {"chief": (1, pod_spec())}, {resources.NAME: name, resources.STACK: "local"}
    ids = {"ids": " ".join([run_id, *fields.get("after", {}).values()])}
    template = {"metadata": {"labels": labels | {resources.RUN_ID: run_id}, "annotations": ids}}
    replicated = [job_sets.replicated(role, count, template | {"spec": pod}) for role, (count, pod) in roles.items()]
    spec = {"runId": run_id, "files": {"file-0": "b25l"}, "template": job_sets.job_set(3, [*roles][:1], replicated)}
    limits = [(count, pod["containers"][0]["resources"]["limits"], pod) for count, pod in roles.values()]
    if asks := [{"resource": GPU, "each": int(each[GPU]), "pods": count} for count, each, _ in limits if GPU in each]:
        pool = next(pod["nodeSelector"][resources.POOL] for _, each, pod in limits if GPU in each)
        spec["queue"] = {"pool": pool, "asks": asks, "priority": priority} | ({"team": team} if team else {})
    metadata = {"name": name, "namespace": NAMESPACE, "annotations": {resources.PROTECT: str(protect).lower()}}
    metadata["labels"] = labels | ({resources.SUBMITTED: "true"} if submitted else {})
    return {"kind": "Submission", "metadata": metadata, "spec": spec | fields}


def workers(count, gpus=0, **more):
    return {"worker": (count, pod_spec(gpus, **more))}


def node(name, gpus=0, cpu=8, healthy=None, taints=(), ready="True", **labels):
    room = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"}
    status = {
        "conditions": [{"type": "Ready", "status": ready}],
        "capacity": room | {GPU: str(gpus)},
        "allocatable": room | {GPU: str(gpus if healthy is None else healthy)},
    }
    spec = {"taints": list(taints)}
    return {"kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


def pool(names, per_node, name="t4", **fields):
    spec = {"names": list(names), "nodes": len(names), "labels": {resources.POOL: name}, "offers": {GPU: per_node}}
    spec |= {"taints": [resources.GPU_TAINT], "elastic": False, "preemption": False, "simulated": False}
    return {"kind": "Pool", "metadata": {"name": name, "namespace": resources.SYSTEM_NAMESPACE}, "spec": spec | fields}


def strangers_pod(on, gpus=0, name=None, cpu=None, **labels):
    spec = pod_spec(gpus, cpu, nodeName=on)
    metadata = {"name": name or f"stranger-on-{on}", "namespace": NAMESPACE, "labels": labels}
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running"}}
