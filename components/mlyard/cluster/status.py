"""The state of each spec that a stack has deployed, from a fixed number of API calls."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from mlyard.cluster import gpus, pods, usage
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.rollouts import Snapshot
from mlyard.errors import MlyardError
from mlyard.repo import Stack
from mlyard.repo.problems import suggestion
from mlyard.spec import resources
from mlyard.spec.resources import Object, Phase

READY, STARTING, FAILING, INCOMPLETE = "Ready", "Starting", "Failing", "Incomplete"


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

    @property
    def settled(self) -> bool:
        """Whether there is nothing more to wait for."""
        return self.is_well or self.state in (FAILING, Phase.FAILED, Phase.CANCELLED)

    @property
    def is_well(self) -> bool:
        return self.state in (READY, Phase.SUCCEEDED)


def rows(api: Api, stack: Stack, names: Sequence[str] = ()) -> list[Row]:
    """Return the rows of these specs, or of all."""
    reader = _Reader(api, stack)
    by_name = {row.name: row for row in (*reader.pools(), *reader.volumes(), *reader.apps(), *reader.jobs())}
    for name in names:
        if name not in by_name:
            fix = suggestion(name, by_name, "" if by_name else "run `mlyard up` first")
            raise MlyardError(f"Stack {stack.name} has deployed nothing named {name!r}; {fix}")
    commit = deployed_commit(api, stack)
    return [dataclasses.replace(by_name[name], commit=by_name[name].commit or commit) for name in names or by_name]


def deployed_commit(api: Api, stack: Stack) -> str | None:
    """Return the commit of the last `up` that applied all its objects."""
    namespace = api.get("Namespace", stack.namespace)
    return resources.annotations_of(namespace).get(resources.COMMIT) if namespace else None


class _Reader:
    def __init__(self, api: Api, stack: Stack) -> None:
        self._api, self._stack = api, stack
        self._here, self._usage = Snapshot(api, stack.namespace), usage.Usage(api)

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
            facts = [claim["spec"]["resources"]["requests"]["storage"]]
            facts += ["shared"] * ("ReadWriteMany" in claim["spec"]["accessModes"])
            facts += ["protected"] * resources.is_protected(claim)
            phase = claim["status"]["phase"]
            yield _row(claim, READY if phase == "Bound" else phase, ", ".join(facts))

    def apps(self) -> Iterator[Row]:
        by_app = collections.defaultdict(list)
        for deployment in self._own(self._here, "Deployment", "App"):
            by_app[resources.labels_of(deployment)[resources.NAME]].append(deployment)
        for deployments in by_app.values():
            progress = {resources.labels_of(each)[resources.SERVICE]: self._here.progress(each) for each in deployments}
            trouble = next((each.trouble for each in progress.values() if each.trouble), None)
            failing = trouble and trouble.patience != float("inf")
            state = READY if all(each.done for each in progress.values()) else FAILING if failing else STARTING
            detail = ", ".join(f"{service} {each.ready}/{each.wanted}" for service, each in progress.items())
            for deployment, each in zip(deployments, progress.values(), strict=True):
                pool = resources.labels_of(deployment).get(resources.POOL)
                if pool and each.trouble and "Insufficient nvidia.com/" in each.trouble.cause:
                    [(resource, count)] = usage.gpus_of(deployment["spec"]["template"]["spec"]).most_common(1)
                    trouble = pods.Trouble(self._why_waiting(pool, resource, count), each.trouble.patience)
            yield _row(deployments[0], state, detail, trouble)

    def jobs(self) -> Iterator[Row]:
        for submission in self._own(self._here, "Submission", "TensorFlowJob"):
            run_id = submission["spec"]["runId"]
            yield dataclasses.replace(self._job(submission, run_id), run_id=run_id)

    def _job(self, submission: Object, run_id: str) -> Row:
        run = self._here.of("Run").get(resources.run_name(submission["metadata"]["name"], run_id))
        if run is None and submission.get("status", {}).get("runId") == run_id:
            return _row(submission, Phase.CANCELLED, f"run {run_id}: its record was deleted; raise `rerun` to run it")
        if run is None or resources.phase_of(run) is Phase.SUPERSEDED:
            return _row(submission, Phase.WAITING, f"run {run_id}: waiting for the controller")
        phase, status = resources.phase_of(run), run.get("status", {})
        workers = [
            pod for pod in self._here.of("Pod").values() if resources.labels_of(pod).get(resources.RUN_ID) == run_id
        ]
        facts = [f"run {run_id}", status.get("message"), status.get("restarts") and f"restarts: {status['restarts']}"]
        if (
            phase is Phase.WAITING
            and str(facts[1]).endswith(resources.QUEUED)
            and (ask := submission["spec"].get("queue"))
        ):
            why = self._why_waiting(ask["pool"], ask["resource"], ask["each"] * ask["pods"], run["metadata"]["name"])
            facts[1] = f"{facts[1]}: {why}"
        facts += ["protected"] * (resources.is_protected(submission) and not phase.ended)
        state, trouble = str(phase), None
        if phase is Phase.RUNNING:
            wanted = submission["spec"]["template"]["replicatedJobs"][0]["template"]["spec"]["parallelism"]
            running = sum(pod["status"]["phase"] in ("Running", "Succeeded") for pod in workers)
            facts.append(f"{running}/{wanted} workers")
            state = state if running == wanted else STARTING
        if phase in (Phase.RUNNING, Phase.FAILED):
            trouble = self._here.worst_trouble(pod for pod in workers if not resources.is_leaving(pod))
        return _row(submission, state, ", ".join(filter(None, facts)), trouble)

    def _why_waiting(self, pool: str, resource: str, needed: int, run: str = "") -> str:
        try:
            return gpus.why_waiting(self._usage, pool, resource, needed, self._stack.namespace, run)
        except ApiError:
            # Someone with rights in one namespace may not see who else holds GPUs.
            return f"needs {needed} of {resource} in {pool}"

    def _own(self, snapshot: Snapshot, kind: str, spec_kind: str) -> list[Object]:
        wanted = (self._stack.labels | {resources.KIND: spec_kind}).items()
        return [
            obj
            for obj in snapshot.of(kind).values()
            if wanted <= resources.labels_of(obj).items() and not resources.is_leaving(obj)
        ]


def _row(obj: Object, state: str, detail: str, trouble: pods.Trouble | None = None) -> Row:
    labels, annotations = resources.labels_of(obj), resources.annotations_of(obj)
    version, pin = annotations.get(resources.VERSION), annotations.get(resources.PIN)
    if trouble:
        detail = f"{detail}; {trouble.cause}"
    output = trouble.output if trouble else ""
    return Row(
        labels[resources.NAME], labels[resources.KIND], version, str(state), detail, None, output, pin, bool(pin)
    )
