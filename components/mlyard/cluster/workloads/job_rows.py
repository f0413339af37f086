"""Make the rows of specs that run once for each run ID."""

import collections
import dataclasses
from collections.abc import Callable, Iterator

from mlyard.api import Object, Phase, resources
from mlyard.cluster.nodes import usage
from mlyard.cluster.workloads import pods, runs
from mlyard.cluster.workloads.rows import BLOCKED, SCHEDULED, STARTING, LiveStack, Row

_METRICS_IN_DETAIL = 3

Progress = Callable[[LiveStack, Row, Object, Object], Row]
"""Adds to the row of a run how far it has come. It is given the run's Submission and its Run."""


def rows(live: LiveStack, kind: str, progress: Progress | None = None) -> Iterator[Row]:
    by_job = collections.defaultdict(list)
    for each in live.here.of("Run").values():
        by_job[each["spec"]["submission"]].append(each)
    for submission in live.own("Submission", kind):
        declared, its_runs = submission["spec"]["runId"], by_job[submission["metadata"]["name"]]
        if run := resources.newest(its_runs, declared):
            row = (progress or _with_tasks)(live, _of_run(live, submission, run), submission, run)
        else:
            row = _job_without_a_run(submission)
        said, facts = resources.annotations_of(submission), [row.detail]
        if resources.OWNER in said:
            facts.append(f"submitted by {said[resources.OWNER]}")
        if tick := submission.get("status", {}).get("nextTick"):
            facts.append(f"next at {tick}")
        row = dataclasses.replace(row, detail="; ".join(facts), commit=row.commit or said.get(resources.COMMIT))
        run_id = run["spec"]["runId"] if run else declared
        yield _with_results(dataclasses.replace(row, run_id=run_id, history=runs.history(its_runs)))


def _of_run(live: LiveStack, submission: Object, run: Object) -> Row:
    phase, status, reason = runs.phase(run), run.get("status", {}), runs.reason(run)
    if phase is Phase.SUPERSEDED:
        phase, reason = Phase.WAITING, "waiting for the controller"
    if reason.endswith(resources.QUEUED) and (ask := submission["spec"].get("queue")):
        [(resource, count)] = usage.needed(ask["asks"]).most_common(1)
        reason += f": {live.why_waiting(ask['pool'], resource, count, run['metadata']['name'])}"
    facts = [f"run {run['spec']['runId']}", reason, status.get("restarts") and f"restarts: {status['restarts']}"]
    if resources.is_protected(submission) and not phase.ended:
        facts.append("protected")
    row = Row.of(submission, BLOCKED if status.get("blocked") else phase, ", ".join(filter(None, facts)))
    failure = status.get("failure")
    return dataclasses.replace(row, output=failure["output"]) if failure and phase is Phase.FAILED else row


def _with_tasks(live: LiveStack, row: Row, submission: Object, run: Object) -> Row:
    if runs.phase(run) is not Phase.RUNNING:
        return row
    tasks, facts = live.pods_by_run[run["spec"]["runId"]], [row.detail]
    roles = submission["spec"]["template"]["replicatedJobs"]
    running = [pods.role(pod) for pod in tasks if pod["status"]["phase"] in ("Running", "Succeeded")]
    if gang := submission["spec"].get("gang"):
        counts = [(each, running.count(each["role"])) for each in gang]
        facts += [f"{each['role']} {count}/{each.get('most', each['pods'])}" for each, count in counts]
        is_whole = all(count >= each.get("least", each["pods"]) for each, count in counts)
    else:
        wanted = sum(role["template"]["spec"]["parallelism"] for role in roles)
        facts.append(f"{len(running)}/{wanted} {'workers' if len(roles) == 1 else 'tasks'}")
        is_whole = len(running) >= wanted
    if failure := run["status"].get("failure"):
        facts.append(f"last failure: {failure['task']}: {failure['cause']}")
    needed = (pod for pod in tasks if not pods.has_ended(pod) and resources.ELASTIC not in resources.labels_of(pod))
    return Row.of(submission, row.state if is_whole else STARTING, ", ".join(facts), live.here.worst_trouble(needed))


def _with_results(row: Row) -> Row:
    run = next((each for each in row.history if each.run_id == row.run_id), None)
    if run is None:
        return row
    figures = [f"{name}={runs.figure(value)}" for name, value in run.metrics.items()]
    if len(figures) > _METRICS_IN_DETAIL:
        figures[_METRICS_IN_DETAIL:] = [f"and {len(figures) - _METRICS_IN_DETAIL} more"]
    facts = [row.detail, " ".join(figures)]
    if run.result_problem:
        facts.append("part of its result file is unusable" if run.metrics else "its result file is unusable")
    return dataclasses.replace(
        row,
        detail="; ".join(filter(None, facts)),
        arguments=run.arguments,
        folder=run.folder,
        metrics=run.metrics,
        result_problem=run.result_problem,
    )


def _job_without_a_run(submission: Object) -> Row:
    wanted, status = submission["spec"], submission.get("status", {})
    if status.get("declared") != wanted["runId"]:
        return Row.of(submission, Phase.WAITING, f"run {wanted['runId']}: waiting for the controller")
    if "schedule" in wanted:
        return Row.of(submission, SCHEDULED, f"{wanted['schedule']['cron']} in {wanted['schedule']['timeZone']}")
    if "runId" in status:
        return Row.of(submission, Phase.CANCELLED, f"run {status['runId']}: its record was deleted; raise `rerun`")
    return Row.of(submission, Phase.WAITING, f"waiting for a run of {', '.join(wanted.get('after', ()))}")
