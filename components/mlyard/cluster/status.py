"""The state of each spec that a stack has deployed, from a fixed number of API calls."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from http import HTTPStatus

from mlyard.cluster import endpoints, gpus, pods, runs, usage
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.endpoints import Endpoint
from mlyard.cluster.rollouts import Snapshot
from mlyard.errors import MlyardError
from mlyard.repo import Stack
from mlyard.repo.problems import suggestion
from mlyard.spec import resources
from mlyard.spec.resources import Object, Phase
from mlyard.spec.values import size_in_bytes

READY, STARTING, FAILING, INCOMPLETE = "Ready", "Starting", "Failing", "Incomplete"
BLOCKED, SCHEDULED = "Blocked", "Scheduled"

_METRICS_IN_DETAIL = 3


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    kind: str
    version: str | None
    state: str
    detail: str
    run_id: str | None = None
    output: str = ""
    """The last lines of a container that failed."""
    commit: str | None = None
    pinned: bool = False
    history: tuple[runs.Past, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()
    is_stuck: bool = False
    """Whether a pod has a trouble that is not likely to pass."""
    # These four repeat the current run's entry in the history.
    arguments: tuple[str, ...] = ()
    folder: str | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    result_problem: str = ""

    @property
    def settled(self) -> bool:
        """Whether there is nothing more to wait for."""
        return self.is_well or self.state in (FAILING, BLOCKED, Phase.FAILED, Phase.CANCELLED)

    @property
    def is_failing(self) -> bool:
        return self.state in (FAILING, BLOCKED, Phase.FAILED, INCOMPLETE, "Missing", "Lost") or self.is_stuck

    @property
    def is_well(self) -> bool:
        return self.state in (READY, Phase.SUCCEEDED)


def rows(api: Api, stack: Stack, names: Sequence[str] = (), *, now: usage.Usage | None = None) -> list[Row]:
    """Return the rows of these specs, or of all."""
    reader = _Reader(api, stack, now or usage.Usage(api))
    by_name: dict[str, Row] = {}
    try:
        by_name |= {row.name: row for row in reader.pools()}
    except ApiError as error:
        # Someone with rights in the stack's namespace alone sees the rest.
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    by_name |= {row.name: row for row in (*reader.volumes(), *reader.apps(), *reader.jobs())}
    for name in names:
        if name not in by_name:
            fix = suggestion(name, by_name, "" if by_name else "run `mlyard up` first")
            raise MlyardError(f"Stack {stack.name} has deployed nothing named {name!r}; {fix}")
    commit, reachable = deployed_commit(api, stack), endpoints.of_stack(api, stack)
    return [
        dataclasses.replace(by_name[name], commit=by_name[name].commit or commit, endpoints=tuple(reachable[name]))
        for name in names or by_name
    ]


def deployed_commit(api: Api, stack: Stack) -> str | None:
    """Return the commit of the last `up` that applied all its objects."""
    namespace = api.get("Namespace", stack.namespace)
    return resources.annotations_of(namespace).get(resources.COMMIT) if namespace else None


class _Reader:
    def __init__(self, api: Api, stack: Stack, now: usage.Usage) -> None:
        self._api, self._stack = api, stack
        self._here, self._usage = Snapshot(api, stack.namespace), now

    def pools(self) -> Iterator[Row]:
        if not self._stack.settings.cluster.platform:
            return
        system = Snapshot(self._api, resources.SYSTEM_NAMESPACE)
        for record in self._own(system, "Pool", "NodePool"):
            name, pool = record["metadata"]["name"], record["spec"]
            if name not in self._usage.pools:
                continue
            members = [self._usage.nodes[each] for each in self._usage.members(name)]
            ready = [node for node in members if resources.condition(node, "Ready")]
            detail = (
                f"{len(ready)} of up to {pool['nodes']} nodes"
                if pool["elastic"]
                else f"{len(ready)}/{pool['nodes']} nodes"
            )
            if gpu := pool.get("gpu"):
                offered = sum(usage.usable(node).get(resource, 0) for node in ready for resource in pool["offers"])
                unit = "GPUs" if sum(pool["offers"].values()) == gpu["perNode"] else "shares of GPUs"
                declared = sum(pool["offers"].values()) * (len(ready) if pool["elastic"] else pool["nodes"])
                detail += f", {offered}/{declared} {'simulated ' if pool['simulated'] else ''}{gpu['model']} {unit}"
            faults = list(gpus.mismatches(self._usage, name))
            plugin = system.of("DaemonSet").get(f"mlyard-pool-{name}")
            trouble = system.progress(plugin).trouble if plugin and faults else None
            yield _row(record, INCOMPLETE if faults else READY, "; ".join([detail, *faults[:3]]), trouble)

    def volumes(self) -> Iterator[Row]:
        for claim in self._own(self._here, "PersistentVolumeClaim", "Volume"):
            facts = [asked := claim["spec"]["resources"]["requests"]["storage"]]
            has = claim["status"].get("capacity", {}).get("storage", asked)
            facts += [f"still growing from {has}"] * (size_in_bytes(has) < size_in_bytes(asked))
            facts += ["shared"] * ("ReadWriteMany" in claim["spec"]["accessModes"])
            facts += ["protected"] * resources.is_protected(claim)
            phase = claim["status"]["phase"]
            yield _row(claim, READY if phase == "Bound" else phase, ", ".join(facts))
        for record in self._api.list(
            "ConfigMap", self._stack.namespace, self._stack.labels | {resources.KIND: "Volume"}
        ):
            [(what, where)] = record["data"].items()
            claim = self._here.of("PersistentVolumeClaim").get(where, {})
            phase = "Bound" if what == "nfs" else claim.get("status", {}).get("phase", "Missing")
            yield _row(record, READY if phase == "Bound" else phase, f"existing {what} {where}")

    def apps(self) -> Iterator[Row]:
        by_app = collections.defaultdict(list)
        for deployment in self._own(self._here, "Deployment", "App"):
            by_app[resources.labels_of(deployment)[resources.NAME]].append(deployment)
        for deployments in by_app.values():
            progress = [(each, self._here.progress(each)) for each in deployments]
            ready, wanted = collections.Counter[str](), collections.Counter[str]()
            for deployment, each in progress:
                ready[resources.labels_of(deployment)[resources.SERVICE]] += each.ready
                wanted[resources.labels_of(deployment)[resources.SERVICE]] += each.wanted
            needed = [pair for pair in progress if resources.ELASTIC not in resources.labels_of(pair[0])]
            trouble = next((each.trouble for _, each in needed if each.trouble), None)
            failing = trouble and trouble.patience != float("inf")
            state = READY if all(each.done for _, each in needed) else FAILING if failing else STARTING
            detail = ", ".join(f"{service} {ready[service]}/{count}" for service, count in wanted.items())
            for deployment, each in needed:
                pool = resources.labels_of(deployment).get(resources.POOL)
                if pool and each.trouble and "Insufficient nvidia.com/" in each.trouble.cause:
                    [(resource, count)] = usage.gpus_of(deployment["spec"]["template"]["spec"]).most_common(1)
                    trouble = pods.Trouble(self._why_waiting(pool, resource, count), each.trouble.patience)
            yield _row(deployments[0], state, detail, trouble)

    def jobs(self) -> Iterator[Row]:
        by_job, by_run = (collections.defaultdict[str | None, list[Object]](list) for _ in range(2))
        for each in self._here.of("Run").values():
            by_job[each["spec"]["submission"]].append(each)
        for pod in self._here.of("Pod").values():
            by_run[resources.labels_of(pod).get(resources.RUN_ID)] += [pod] * (not resources.is_leaving(pod))
        for submission in self._own(self._here, "Submission"):
            declared, its_runs = submission["spec"]["runId"], by_job[submission["metadata"]["name"]]
            run = resources.newest(its_runs, declared)
            run_id = run["spec"]["runId"] if run else declared
            row = self._job(submission, run, by_run[run_id]) if run else _job_without_a_run(submission)
            said = resources.annotations_of(submission)
            extras = [f"submitted by {said[resources.OWNER]}"] if resources.OWNER in said else []
            extras += [f"next at {tick}"] if (tick := submission.get("status", {}).get("nextTick")) else []
            facts = {"detail": "; ".join([row.detail, *extras]), "commit": row.commit or said.get(resources.COMMIT)}
            row = dataclasses.replace(row, run_id=run_id, history=runs.history(its_runs), **facts)  # type: ignore[arg-type]
            yield _with_results(row)

    def _job(self, submission: Object, run: Object, tasks: list[Object]) -> Row:
        phase, status, reason = runs.phase(run), run.get("status", {}), runs.reason(run)
        if phase is Phase.SUPERSEDED:
            phase, reason = Phase.WAITING, "waiting for the controller"
        if reason.endswith(resources.QUEUED) and (ask := submission["spec"].get("queue")):
            [(resource, count)] = usage.needed(ask["asks"]).most_common(1)
            reason += f": {self._why_waiting(ask['pool'], resource, count, run['metadata']['name'])}"
        facts = [f"run {run['spec']['runId']}", reason, status.get("restarts") and f"restarts: {status['restarts']}"]
        facts += ["protected"] * (resources.is_protected(submission) and not phase.ended)
        state, trouble, failure = BLOCKED if status.get("blocked") else str(phase), None, status.get("failure")
        if "experiment" in submission["spec"]:
            found = self._here.of("Experiment").get(run["metadata"]["name"], {}).get("status", {})
            facts.append(f"{found.get('trials', 0)} trials done")
            facts.append("best" in found and f"best {found['objective']} {found['best']['value']}")
        elif phase is Phase.RUNNING:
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
            facts.append(failure and f"last failure: {failure['task']}: {failure['cause']}")
            state = state if is_whole else STARTING
            trouble = self._here.worst_trouble(
                pod for pod in tasks if not pods.has_ended(pod) and resources.ELASTIC not in resources.labels_of(pod)
            )
        row = _row(submission, state, ", ".join(filter(None, facts)), trouble)
        return dataclasses.replace(row, output=failure["output"]) if failure and phase is Phase.FAILED else row

    def _why_waiting(self, pool: str, resource: str, needed: int, run: str = "") -> str:
        try:
            return gpus.why_waiting(self._usage, pool, resource, needed, self._stack.namespace, run)
        except ApiError:
            # Someone with rights in one namespace may not see who else holds GPUs.
            return f"needs {needed} of {resource} in {pool}"

    def _own(self, snapshot: Snapshot, kind: str, spec_kind: str | None = None) -> list[Object]:
        wanted = (self._stack.labels | ({resources.KIND: spec_kind} if spec_kind else {})).items()
        return [
            obj
            for obj in snapshot.of(kind).values()
            if wanted <= resources.labels_of(obj).items() and not resources.is_leaving(obj)
        ]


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
        return _row(submission, Phase.WAITING, f"run {wanted['runId']}: waiting for the controller")
    if "schedule" in wanted:
        return _row(submission, SCHEDULED, f"{wanted['schedule']['cron']} in {wanted['schedule']['timeZone']}")
    if "runId" in status:
        return _row(submission, Phase.CANCELLED, f"run {status['runId']}: its record was deleted; raise `rerun`")
    return _row(submission, Phase.WAITING, f"waiting for a run of {', '.join(wanted.get('after', ()))}")


def _row(obj: Object, state: str, detail: str, trouble: pods.Trouble | None = None) -> Row:
    labels, annotations = resources.labels_of(obj), resources.annotations_of(obj)
    version, pin = annotations.get(resources.VERSION), annotations.get(resources.PIN)
    if trouble:
        detail = f"{detail}; {trouble.cause}"
    row = Row(labels[resources.NAME], labels[resources.KIND], version, str(state), detail, commit=pin, pinned=bool(pin))
    return dataclasses.replace(row, output=trouble.output, is_stuck=trouble.patience < math.inf) if trouble else row
