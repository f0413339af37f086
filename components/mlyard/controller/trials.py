"""Take one trial, a JobSet of a server and its client, from the queue to its result."""

import copy
import json
import math

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.workloads import pods
from mlyard.controller import queue, records
from mlyard.errors import MlyardError
from mlyard.tuning import goals

BAD_IMAGE = "bad image"

_RESULT_FILE = "/dev/termination-log"
_SOON = 1.0
_SECONDS_UNSCHEDULABLE = 45
_SHARED_NODE = "shared its node with another trial or a client"


def advance(api: Api, experiment: Object, trial: Object, parts: Object, neighbours: list[Object]) -> float:
    """Move a trial on, given its JobSet, Workload and pods as `parts`. Return the seconds until the next look."""
    job_set, workload, its_pods = parts["JobSet"], parts["Workload"], parts["Pod"]
    is_live = job_set is not None and not resources.is_leaving(job_set)
    is_paused = not experiment["spec"]["active"] or queue.is_evicted(workload)
    wait = math.inf
    if not resources.phase_of(trial).ended and is_live and not is_paused:
        wait = _judge(api, experiment["spec"]["plan"], trial, job_set, its_pods, neighbours)
    has_ended = resources.phase_of(trial).ended
    if not has_ended and (is_paused or not is_live):
        # Being stopped says nothing about the configuration, so it is measured afresh.
        records.update(api, trial, phase=str(Phase.WAITING), reported=None, stuckSince=None, notes=None)
    if is_live and (has_ended or is_paused):
        api.delete(job_set, propagationPolicy="Foreground")
        return _SOON
    if job_set or its_pods:
        return wait if is_live else _SOON
    if has_ended or not experiment["spec"]["active"]:
        if workload:
            api.delete(workload)
        return math.inf
    return _start(api, experiment, trial, workload)


def _start(api: Api, experiment: Object, trial: Object, workload: Object | None) -> float:
    plan, point, metadata = experiment["spec"]["plan"], trial["spec"]["parameters"], records.owned_by(trial)
    server = _server_for(plan, point)
    if ask := server.get("queue"):
        if not queue.admits(api, server, workload, metadata):
            records.update(api, trial, message=resources.QUEUED)
            return math.inf
        metadata["labels"] = metadata["labels"] | {resources.POOL: ask["pool"]}
    with queue.starting:
        if reason := queue.lack_of_room(api, server):
            records.update(api, trial, message=reason)
            return _SOON
        try:
            api.create({"kind": "JobSet", "metadata": metadata, "spec": _job_set(plan, server, trial)})
        except ApiError as error:
            if error.status not in (400, 422):
                raise
            _end(api, trial, f"Kubernetes refuses it: {error}")
            return _SOON
    records.update(api, trial, phase=str(Phase.RUNNING), message=None, startedAt=records.stamp())
    return _SOON


def _server_for(plan: Object, point: goals.Point) -> Object:
    """Choose the plan's server for a point. The first is the unchanged one, which fits any point."""
    server: Object = next(each for each in reversed(plan["servers"]) if each.get("when", {}).items() <= point.items())
    return server


def _job_set(plan: Object, server: Object, trial: Object) -> Object:
    name, point = trial["metadata"]["name"], trial["spec"]["parameters"]
    address = f"{resources.host(name, 'server', 0)}:{plan['port']}"
    variables = {
        "MLYARD_SERVER": address,
        "MLYARD_BATCH": point.get("load.batch", str(plan["batch"])),
        "MLYARD_RESULT_FILE": _RESULT_FILE,
        # What Morphling's clients read.
        "ServiceName": address,
        "TrialName": name,
        "Namespace": trial["metadata"]["namespace"],
        "DBNamespace": resources.SYSTEM_NAMESPACE,
        "DBPort": str(resources.RESULT_PORT),
    } | {each["variable"]: point[each["path"]] for each in plan["parameters"]}
    templates = {"server": _configured(plan, server, point), "client": copy.deepcopy(plan["client"])}
    client = templates["client"]["spec"]["containers"][0]
    _set_variables(client, variables)
    if not any(each["name"] == "RequestTemplate" for each in client["env"]):
        client["env"].append({"name": "RequestTemplate", "value": ""})
    evicted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    roles: list[Object] = []
    for role, template in templates.items():
        template["metadata"]["labels"][resources.TRIAL] = name
        job = {"completions": 1, "parallelism": 1, "backoffLimit": 0, "podFailurePolicy": {"rules": [evicted]}}
        roles.append({"name": role, "template": {"spec": job | {"template": template}}})
    roles[1]["dependsOn"] = [{"name": "server", "status": "Ready"}]
    again = {
        "name": "evicted",
        "action": "RestartJobSetAndIgnoreMaxRestarts",
        "onJobFailureReasons": ["PodFailurePolicy"],
    }
    return {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "successPolicy": {"operator": "All", "targetReplicatedJobs": ["client"]},
        "failurePolicy": {"maxRestarts": 0, "restartStrategy": "BlockingRecreate", "rules": [again]},
        "replicatedJobs": roles,
    }


def _configured(plan: Object, server: Object, point: goals.Point) -> Object:
    template: Object = copy.deepcopy(server["template"])
    main = template["spec"]["containers"][0]
    for parameter in plan["parameters"]:
        (kind, _, name), value = parameter["path"].partition("."), point[parameter["path"]]
        if kind == "env":
            _set_variables(main, {name: value})
        elif kind == "args":
            main["args"][parameter["index"]] = (parameter.get("prefix", "") + value).replace("$", "$$")
        elif kind in ("cpu", "memory", "resources") and value:
            for side in ("requests", "limits"):
                main.setdefault("resources", {}).setdefault(side, {})[name or kind] = value
    return template


def _set_variables(container: Object, variables: dict[str, str]) -> None:
    others = [each for each in container.get("env", []) if each["name"] not in variables]
    container["env"] = [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()] + others


def _judge(
    api: Api, plan: Object, trial: Object, job_set: Object, its_pods: list[Object], neighbours: list[Object]
) -> float:
    status = trial.get("status", {})
    staying = (pod for pod in its_pods if not resources.is_leaving(pod))
    own = {_role(pod): pod for pod in staying if not resources.condition(pod, "DisruptionTarget")}
    server, client = own.get("server"), own.get("client")
    notes = status.get("notes")
    others = (pod for pod in neighbours if pod is not server and not pods.has_ended(pod))
    if server and client and any(_node(pod) == _node(server) for pod in others):
        notes = [_SHARED_NODE]
    troubles = {role: each for role, pod in own.items() if (each := _trouble(api, pod))}
    stuck = status.get("stuckSince", records.stamp()) if troubles else None
    records.update(api, trial, phase=str(Phase.RUNNING), notes=notes, stuckSince=stuck)
    left = plan["trialTimeout"] - resources.seconds_since(job_set["metadata"]["creationTimestamp"])
    for role in sorted(troubles, reverse=True):
        trouble = troubles[role]
        patience = 0 if pods.has_ended(own[role]) else trouble.patience
        if (left := min(left, patience - resources.seconds_since(str(stuck)))) <= 0 and patience < math.inf:
            _end(api, trial, f"{role}: {trouble.cause}", trouble.output)
            return _SOON
    if client and client["status"].get("phase") == "Succeeded":
        _conclude(api, plan, trial, client)
    elif resources.condition(job_set, "Failed") or resources.condition(job_set, "Completed"):
        _end(api, trial, "no result: its pods were deleted")
    elif left <= 0:
        late = client or server
        cause = "the client is not done" if client else "the server is not ready"
        _end(api, trial, f"time-out: {cause} after {plan['trialTimeout']} s", _last_lines(api, late) if late else "")
    return max(left, _SOON)


def _trouble(api: Api, pod: Object) -> pods.Trouble | None:
    if _role(pod) == "server" and pod["status"].get("phase") == "Succeeded":
        return pods.Trouble("exits with code 0, and a server must keep running", 0, _last_lines(api, pod))
    if not resources.condition(pod, "PodScheduled", "False"):
        return pods.trouble(pod)
    events = api.list("Event", pod["metadata"]["namespace"], fields=f"involvedObject.uid={pod['metadata']['uid']}")
    trouble = pods.trouble(pod, events)
    return trouble and pods.Trouble(trouble.cause, max(trouble.patience, _SECONDS_UNSCHEDULABLE))


def _conclude(api: Api, plan: Object, trial: Object, client: Object) -> None:
    reported = trial["status"].get("reported") or _written_by(client)
    numbers = {name: goals.number_in(str(value)) for name, value in reported.items()}
    metrics = {name: value for name, value in numbers.items() if value is not None}
    if (cost := _cost(plan, trial["spec"]["parameters"])) > 0:
        metrics |= {"cost": cost} | ({"qpsPerCost": metrics["qps"] / cost} if "qps" in metrics else {})
    goal = goals.of_plan(plan)
    said = reported.get("notes")
    notes = [*trial["status"].get("notes", ()), *(map(str, said) if isinstance(said, list) else ())]
    # Morphling's clients report a server that did not answer as 0 or -1.
    if goal.metric not in metrics or metrics.get("qps", 1) <= 0:
        what = f"it reported qps {metrics['qps']:g}" if goal.metric in metrics else f"it reported no {goal.metric}"
        _end(api, trial, "; ".join([f"no result: {what}", *notes]), _last_lines(api, client))
        return
    violated = ", ".join(goal.violated(metrics))
    records.update(
        api,
        trial,
        phase=str(Phase.SUCCEEDED),
        metrics=metrics,
        value=f"{metrics[goal.metric]:.6g}",
        message=f"misses the constraint on {violated}" if violated else None,
        notes=notes or None,
        endedAt=records.stamp(),
    )


def _written_by(client: Object) -> Object:
    [main] = [each for each in client["status"]["containerStatuses"] if each["name"] == resources.MAIN_CONTAINER]
    try:
        written = json.loads(main["state"]["terminated"].get("message", ""))
    except ValueError:
        return {}
    return written if isinstance(written, dict) else {}


def _cost(plan: Object, point: goals.Point) -> float:
    """Return the hourly price of what the server reserves."""
    server, prices = _server_for(plan, point), plan["prices"]
    requests = _configured(plan, server, point)["spec"]["containers"][0].get("resources", {}).get("requests", {})
    cpus, memory = (goals.number_in(str(requests.get(key))) or 0 for key in ("cpu", "memory"))
    return cpus * float(prices["cpu"]) + memory / 2**30 * float(prices["memory"]) + float(server["gpuPrice"])


def _end(api: Api, trial: Object, message: str, output: str = "") -> None:
    records.update(api, trial, phase=str(Phase.FAILED), message=message, output=output[-2000:], endedAt=records.stamp())


def _last_lines(api: Api, pod: Object) -> str:
    try:
        return pods.plain("\n".join(api.log(pod, container=resources.MAIN_CONTAINER, tailLines="20")))
    except MlyardError:
        return ""


def _role(pod: Object) -> str:
    return resources.labels_of(pod)[resources.TASK_ROLE]


def _node(pod: Object) -> object:
    return pod["spec"].get("nodeName") or object()
