"""Make a run's ConfigMap, and its JobSet or Experiment, from its Submission."""

import json

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.workloads import trials
from mlyard.controller import records

_PORT = 2222


def launch(api: Api, wanted: Object, run: Object) -> None:
    metadata, ask = records.owned_by(run), wanted.get("queue", {})
    template = template_for(wanted, run)
    files = {"binaryData": wanted.get("files", {}), "data": _addresses(metadata["name"], template)}
    files["data"][resources.EXECUTION] = resources.execution(run["spec"]["runId"])
    marks = {"labels": metadata["labels"] | ({resources.POOL: ask["pool"]} if ask else {})}
    if "gang" in wanted:
        marks["labels"][resources.GANG] = "true"
        marks["annotations"] = {resources.GANG: json.dumps(wanted["gang"])}
    try:
        api.create({"kind": "ConfigMap", "metadata": metadata, "immutable": True, **files}, exist_ok=True)
        if "experiment" in wanted:
            _activate(api, {"kind": "Experiment", "metadata": metadata, "spec": {"active": True, "plan": template}})
        else:
            api.create({"kind": "JobSet", "metadata": metadata | marks, "spec": template})
    except ApiError as error:
        records.record(api, run, Phase.WAITING, f"the cluster does not accept it yet: {error}")
        raise
    gpus = sum(each["each"] * each["pods"] for each in ask.get("asks", ()))
    records.record(api, run, Phase.RUNNING, restarts=0, gpus=gpus, trimmed=None, result=None)


def stop(api: Api, running: Object) -> None:
    """Stop a JobSet or an Experiment. If it ends at this very moment, the write fails and the next pass sees that."""
    unchanged = {"resourceVersion": running["metadata"]["resourceVersion"]}
    if running["kind"] == "Experiment":
        api.patch(running, {"metadata": unchanged, "spec": {"active": False}})
    else:
        api.delete(running, propagationPolicy="Foreground", preconditions=unchanged)


def _activate(api: Api, experiment: Object) -> None:
    """Create the Experiment, or resume it. One that failed starts afresh, with a new copy of its target."""
    if (live := api.get("Experiment", experiment["metadata"]["name"], experiment["metadata"]["namespace"])) is None:
        api.create(experiment)
        return
    if resources.condition(live, "Failed"):
        for trial in trials.of(api, live):
            api.delete(trial)
        api.replace(live | {"spec": experiment["spec"] | {"active": False}})
        records.update(api, live, conditions=None, message=None)
    api.patch(live, {"spec": {"active": True}})


def template_for(wanted: Object, run: Object) -> Object:
    """Put the IDs of this run, and of those before it, where the template has the declared ones."""
    text = json.dumps(wanted.get("experiment") or wanted["template"])
    actual = {wanted["after"][name]: each for name, each in run["spec"].get("after", {}).items()}
    for declared, run_id in (actual | {wanted["runId"]: run["spec"]["runId"]}).items():
        text = text.replace(declared, run_id)
    template: Object = json.loads(text)
    if used := run.get("status", {}).get("retriesUsed"):
        template["failurePolicy"]["maxRestarts"] = max(template["failurePolicy"]["maxRestarts"] - used, 0)
    return template


def _addresses(run: str, template: Object) -> dict[str, str]:
    """List the tasks' addresses. An evaluator is left out: it serves nothing, and a chief would wait for it."""
    sizes = {each["name"]: each["template"]["spec"]["parallelism"] for each in template.get("replicatedJobs", ())}
    roles = [role for role in resources.HOSTS if role in sizes]
    cluster = {role: [f"{resources.host(run, role, n)}:{_PORT}" for n in range(sizes[role])] for role in roles}
    lists = {name: ",".join(cluster.get(role, ())) for role, name in resources.HOSTS.items()}
    return lists | {resources.CLUSTER: json.dumps(cluster, separators=(",", ":"))}
