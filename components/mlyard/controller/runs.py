"""Reconcile one Submission's Runs and JobSets.

Each pass reads what is live and decides afresh, and each step can be repeated, so the controller may be killed
anywhere. What has happened is written to the Run before the JobSet that shows it is deleted.
"""

import math

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import pods
from mlyard.controller import (
    experiments,
    failure_logs,
    finalizers,
    gangs,
    launching,
    lost_pods,
    notifications,
    order,
    outcomes,
    queue,
    records,
    run_results,
)
from mlyard.controller.records import record

# Keeps a deleted Submission until its pods are gone, so that `destroy` leaves none running without a controller.
FINALIZER = f"{resources.GROUP}/stop-run"
_PREEMPTED = f"pre-empted, and back {resources.QUEUED}"
_SOON = 1.0
_FORGOTTEN_ON_RETRY = ("endedAt", "failure", "logsSaved", "result", "retriesUsed", "restarts", "trainedAt")


def reconcile(api: Api, namespace: str, name: str) -> float:
    """Make one pass. Return the seconds after which another is needed even if nothing changes."""
    return _Pass(api, namespace, name).make()


class _Pass:
    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._namespace, self._name = api, namespace, name
        self._submission = api.get("Submission", name, namespace)
        self._wanted = self._submission if self._submission and not resources.is_leaving(self._submission) else None
        kinds = ("JobSet", "Run", "Workload", "Pod", "Experiment")
        found = {kind: api.list(kind, namespace, {resources.NAME: name}) for kind in kinds}
        self._job_sets, self._runs, self._workloads = (
            {each["metadata"]["name"]: each for each in found[kind] if not _is_of_a_trial(each)} for kind in kinds[:3]
        )
        self._pods = [pod for pod in found["Pod"] if resources.RUN_ID in resources.labels_of(pod)]
        # To its Run, an active Experiment is what a JobSet is to a job's.
        self._job_sets |= {each["metadata"]["name"]: each for each in found["Experiment"] if each["spec"]["active"]}
        with_trials = {_run_id(each) for kind in kinds for each in found[kind] if _is_of_a_trial(each)}
        busy = (each for each in found["Experiment"] if _run_id(each) in with_trials or experiments.is_unsettled(each))
        self._experiments = [each["metadata"]["name"] for each in busy]
        self._current = self._wanted and resources.newest(self._runs.values(), self._wanted["spec"]["runId"])

    def make(self) -> float:
        api, wanted, runs = self._api, self._wanted, list(self._runs.values())
        if wanted and not resources.is_submitted(wanted):
            finalizers.hold(api, wanted, FINALIZER, held=True)
        waits = [math.inf, *map(self._follow, runs), *map(self._keep_quota, self._workloads)]
        waits.append(lost_pods.force_delete(api, self._pods))
        waits += [experiments.reconcile(api, self._namespace, name) for name in self._experiments]
        if wanted:
            waits.append(order.keep_time(api, wanted))
            if due := order.next_run(api, wanted, runs):
                self._take_up(wanted, self._create(wanted, due))
                return reconcile(api, self._namespace, self._name)
            self._take_up(wanted, self._current)
            if self._current:
                run_results.describe(api, wanted["spec"], self._current)
                waits.append(self._start(wanted, self._current))
        elif self._job_sets or self._pods or min(waits) < math.inf:
            waits.append(_SOON)
        elif self._submission:
            finalizers.hold(api, self._submission, FINALIZER, held=False)
        records.trim(api, runs, self._current)
        return min(waits + [notifications.send(api, run) for run in runs])

    def _follow(self, run: Object) -> float:
        """Record what has become of a run, and stop it if it must stop."""
        api, name = self._api, run["metadata"]["name"]
        job_set, its_pods = self._job_sets.get(name), self._pods_of(run)
        is_evicted = queue.is_evicted(self._workloads.get(name))
        # The result comes first, so that whoever sees the run end also sees its metrics.
        if run.get("status") and not run["status"].get("logsSaved"):
            run_results.collect(api, run, its_pods)
        wait = math.inf if resources.phase_of(run).ended else self._observe(run, job_set, is_evicted=is_evicted)
        phase, status = resources.phase_of(run), run.get("status", {})
        is_retried = run is self._current and phase.ended and resources.is_to_be_retried(run)
        # An ended JobSet stays with the current run, for the sake of its pods' whole logs.
        is_over = job_set and any(resources.condition(job_set, each) for each in ("Completed", "Failed"))
        may_stay = run is self._current and not is_retried and (is_over if phase.ended else not is_evicted)
        must_stop = job_set is not None and not may_stay and not resources.is_leaving(job_set)
        for executor in gangs.orphans(its_pods):
            failure_logs.save_logs(api, run, [executor], all_will_go=True)
            api.delete(executor)
        if status and not status.get("logsSaved"):
            failure_logs.save_logs(api, run, its_pods, all_will_go=must_stop or phase.ended)
            if phase.ended and all(map(pods.has_ended, its_pods)):
                if resources.is_submitted(run):
                    records.trim_submitted(api, self._namespace)
                records.update(api, run, logsSaved=True)
        if job_set and must_stop:
            launching.stop(api, job_set)
        if is_retried and job_set is None:
            notifications.send(api, run)
            fresh = {"retried": run["spec"]["retried"], "deadlineFrom": status.get("seconds", 0), "toNotify": None}
            record(api, run, Phase.WAITING, "retried", at=None, **dict.fromkeys(_FORGOTTEN_ON_RETRY) | fresh)
        return _SOON if must_stop else wait

    def _observe(self, run: Object, job_set: Object | None, *, is_evicted: bool) -> float:
        api, phase = self._api, resources.phase_of(run)
        is_live = job_set is not None and not resources.is_leaving(job_set)
        if job_set and (is_live or phase is Phase.RUNNING or resources.condition(job_set, "Completed")):
            outcomes.record_end(api, run, job_set, self._pods_of(run))
        if resources.phase_of(run).ended:
            pass
        elif run["spec"].get("cancelled"):
            record(api, run, Phase.CANCELLED, "cancelled", retried=run["spec"].get("retried"))
        elif phase is Phase.RUNNING and not is_live:
            # It may have finished first, unseen. Starting it again could run it twice.
            record(api, run, Phase.CANCELLED, "its JobSet was deleted")
        elif run is not self._current or self._wanted is None:
            record(api, run, Phase.SUPERSEDED, "a newer run took its place, or its spec was removed")
        elif job_set and is_live and is_evicted:
            counted = job_set.get("status", {}).get("restartsCountTowardsMax", 0) if phase is Phase.RUNNING else 0
            record(api, run, Phase.WAITING, _PREEMPTED, retriesUsed=run["status"].get("retriesUsed", 0) + counted)
        elif job_set and is_live:
            return outcomes.watch_over(api, self._wanted["spec"], run, job_set, self._pods_of(run))
        return math.inf

    def _keep_quota(self, name: str) -> float:
        workload, run = self._workloads[name], self._runs.get(name)
        if self._wanted and run and run is self._current and not (phase := resources.phase_of(run)).ended:
            queue.keep_priority(self._api, self._wanted, workload, is_running=phase is Phase.RUNNING)
        elif not all(map(pods.has_ended, self._pods_of(workload))):
            return _SOON
        else:
            self._api.delete(self._workloads[name])
        return math.inf

    def _create(self, wanted: Object, spec: Object) -> Object:
        labels = resources.labels_of(wanted) | {resources.NAME: self._name, resources.RUN_ID: spec["runId"]}
        metadata: Object = {"name": resources.run_name(self._name, spec["runId"]), "namespace": self._namespace}
        said = resources.annotations_of(wanted)
        of_stack = resources.annotations_of(self._api.get("Namespace", self._namespace) or {"metadata": {}})
        deployed = None if resources.is_submitted(wanted) else of_stack.get(resources.APPLYING)
        commit = said.get(resources.PIN) or said.get(resources.COMMIT) or deployed
        facts = {resources.COMMIT: commit, resources.OWNER: said.get(resources.OWNER)}
        metadata |= {"labels": labels, "annotations": {key: each for key, each in facts.items() if each}}
        if resources.is_submitted(wanted):
            owner = {"apiVersion": resources.API_VERSION, "kind": "Submission", "name": self._name}
            metadata["ownerReferences"] = [owner | {"uid": wanted["metadata"]["uid"]}]
        return self._api.create({"kind": "Run", "metadata": metadata, "spec": spec})

    def _take_up(self, wanted: Object, run: Object | None) -> None:
        if run or wanted.get("status", {}).get("declared") != wanted["spec"]["runId"]:
            records.update(self._api, wanted, declared=wanted["spec"]["runId"], runId=run and run["spec"]["runId"])

    def _start(self, wanted: Object, run: Object) -> float:
        api, workload = self._api, self._workloads.get(run["metadata"]["name"])
        if resources.phase_of(run) not in (Phase.WAITING, Phase.SUPERSEDED):
            return math.inf
        if hindrance := order.hindrance(api, run):
            record(api, run, Phase.WAITING, hindrance[0], blocked=hindrance[1] or None)
            return math.inf
        was_preempted = bool(workload and resources.condition(workload, "Preempted"))
        if self._job_sets or self._pods:
            record(api, run, Phase.WAITING, _PREEMPTED if was_preempted else "waiting for the last run's pods to end")
            return _SOON
        if "queue" not in wanted["spec"]:
            if workload:
                api.delete(workload)
        elif not queue.admits(api, wanted["spec"], workload, records.owned_by(run)):
            record(api, run, Phase.WAITING, _PREEMPTED if was_preempted else resources.QUEUED)
            return math.inf
        with queue.starting:
            if reason := queue.lack_of_room(api, wanted["spec"]):
                record(api, run, Phase.WAITING, reason)
            else:
                launching.launch(api, wanted["spec"], run)
        return math.inf if resources.phase_of(run) is Phase.RUNNING else _SOON

    def _pods_of(self, obj: Object) -> list[Object]:
        return [pod for pod in self._pods if _run_id(pod) == _run_id(obj) and not _is_of_a_trial(pod)]


def _run_id(obj: Object) -> str:
    return resources.labels_of(obj)[resources.RUN_ID]


def _is_of_a_trial(obj: Object) -> bool:
    return resources.TRIAL in resources.labels_of(obj)
