"""Decide whether a run that has a JobSet goes on and, if not, how it ended."""

import math

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import pods
from mlyard.controller import failure_logs, records

# Pods that cannot start hold their GPUs all the same. A registry that is down gets longer than one that says no.
_SECONDS_FOR_A_REFUSED_IMAGE = 20
_SECONDS_TO_START = 600
_REFUSALS = ("not found", "unknown", "denied", "unauthorized", "invalid")


def record_end(api: Api, run: Object, job_set: Object, its_pods: list[Object]) -> None:
    """Record the JobSet's end, if it has come."""
    counts = job_set.get("status", {})
    if completed := resources.condition(job_set, "Completed"):
        ended_at = completed.get("lastTransitionTime")
        records.record(api, run, Phase.SUCCEEDED, at=ended_at, restarts=counts.get("restarts", 0))
    elif failed := resources.condition(job_set, "Failed"):
        known = failure_logs.first_failure(api, its_pods) or run["status"].get("failure")
        is_fresh = bool(known) and known["attempt"] == counts.get("restarts", 0)
        message = "no retry is left" if is_fresh else "a task's pod was deleted or lost, and no retry is left"
        message = counts["message"] if job_set["kind"] == "Experiment" else message
        facts = {"failure": known if is_fresh else None, "restarts": counts.get("restarts", 0)}
        records.record(api, run, Phase.FAILED, message, at=failed.get("lastTransitionTime"), **facts)


def watch_over(api: Api, wanted: Object, run: Object, job_set: Object, its_pods: list[Object]) -> float:
    """Record a run as going on, or end it. Return the seconds until it must be looked at again."""
    status, counts = run.get("status", {}), job_set.get("status", {})
    troubles = [(pod, each) for pod in its_pods if not resources.is_leaving(pod) and (each := _cannot_start(pod))]
    deciding = job_set["spec"].get("successPolicy", {}).get("targetReplicatedJobs", [])[:1]
    is_trained = any(each["name"] in deciding and each["succeeded"] for each in counts.get("replicatedJobsStatus", []))
    records.record(
        api,
        run,
        Phase.RUNNING,
        restarts=counts.get("restarts", 0),
        failure=failure_logs.first_failure(api, its_pods) or status.get("failure"),
        stuckSince=status.get("stuckSince", records.stamp()) if troubles else None,
        trainedAt=status.get("trainedAt", records.stamp()) if is_trained and "evaluatorGrace" in wanted else None,
    )
    status, left = run["status"], math.inf
    if "trainedAt" in status:
        if (left := wanted["evaluatorGrace"] - resources.seconds_since(status["trainedAt"])) <= 0:
            records.record(api, run, Phase.SUCCEEDED, "its evaluator was stopped at the end of its grace")
        return max(left, 0)
    if troubles:
        pod, trouble = troubles[0]
        is_refused = trouble.cause.startswith("bad image") and any(word in trouble.cause.lower() for word in _REFUSALS)
        patience = _SECONDS_FOR_A_REFUSED_IMAGE if is_refused else _SECONDS_TO_START
        if (left := patience - resources.seconds_since(status["stuckSince"])) <= 0:
            records.record(api, run, Phase.FAILED, "it cannot start", failure=failure_logs.failure(pod, trouble))
            return 0
    if "deadline" in wanted:
        left = min(left, wanted["deadline"] - resources.seconds_run(run) + status.get("deadlineFrom", 0))
        if left <= 0:
            records.record(api, run, Phase.FAILED, "it reached its deadline", failure=None)
    return max(left, 0)


def _cannot_start(pod: Object) -> pods.Trouble | None:
    trouble = pods.trouble(pod)
    is_needed = pods.role(pod) != "evaluator" and resources.ELASTIC not in resources.labels_of(pod)
    return trouble if trouble and is_needed and trouble.cause.startswith(("bad image", "cannot start")) else None
