"""Define a row of `status`, and the view of the cluster that kinds make their rows from."""

import collections
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Self

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api, ApiError
from mlyard.cluster.nodes import gpus, requests
from mlyard.cluster.nodes.usage import Usage
from mlyard.cluster.workloads import pods, restarts, runs
from mlyard.cluster.workloads.endpoints import Endpoint
from mlyard.cluster.workloads.rollouts import Progress, Snapshot
from mlyard.kinds.index import KINDS
from mlyard.resolved import Stack

READY, STARTING, FAILING, INCOMPLETE = "Ready", "Starting", "Failing", "Incomplete"
BLOCKED, SCHEDULED = "Blocked", "Scheduled"


@dataclasses.dataclass(frozen=True)
class ServedModel:
    source: str
    revision: str | None = None
    """The hub's commit that was downloaded."""
    # These three are of the run that made it.
    run_id: str | None = None
    commit: str | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)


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
    history: tuple[runs.PastRun, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()
    is_stuck: bool = False
    """Whether it has a trouble that is not likely to pass."""
    # These four repeat the current run's entry in the history.
    arguments: tuple[str, ...] = ()
    folder: str | None = None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    result_problem: str = ""
    model: ServedModel | None = None
    held_back: str | None = None
    """Why a server's newest version has not begun to roll out."""
    is_retrying: bool = False
    """Whether a task has failed, and its next attempt has not yet run for long."""
    failed_at: str | None = None
    """When its run failed, or when the attempt after a task's failure began."""
    submitted_by: str | None = None
    """Who started it with `submit`."""

    @classmethod
    def of(cls, obj: Object, state: str, detail: str, trouble: pods.Trouble | None = None) -> Self:
        """Make the row of the spec that an object belongs to."""
        labels, annotations = resources.labels_of(obj), resources.annotations_of(obj)
        version, pin = annotations.get(resources.VERSION), annotations.get(resources.PIN)
        name, kind = labels[resources.NAME], labels[resources.KIND]
        row = cls(name, kind, version, str(state), detail, commit=pin, pinned=bool(pin))
        return row.with_trouble(trouble)

    def with_trouble(self, trouble: pods.Trouble | None) -> Self:
        if trouble is None:
            return self
        detail, is_stuck = f"{self.detail}; {trouble.cause}", trouble.patience < math.inf
        return dataclasses.replace(self, detail=detail, output=trouble.output, is_stuck=self.is_stuck or is_stuck)

    @property
    def category(self) -> str:
        return KINDS[self.kind].category

    @property
    def settled(self) -> bool:
        """Whether there is nothing more to wait for."""
        return self.is_well or self.state in (FAILING, BLOCKED, Phase.FAILED, Phase.CANCELLED)

    @property
    def is_failing(self) -> bool:
        has_a_bad_state = self.state in (FAILING, BLOCKED, Phase.FAILED, INCOMPLETE, "Missing", "Lost")
        return has_a_bad_state or self.is_stuck or self.is_retrying

    @property
    def is_well(self) -> bool:
        return self.state in (READY, Phase.SUCCEEDED)


class LiveStack:
    """Shows a stack's objects at one moment. Each kind of object is listed once, however many rows need it."""

    def __init__(self, api: Api, stack: Stack, usage: Usage, here: Snapshot | None = None) -> None:
        self.api, self.stack, self.usage = api, stack, usage
        self.here = here or Snapshot(api, stack.namespace)

    def own(self, object_kind: str, kind: str, snapshot: Snapshot | None = None) -> list[Object]:
        """Return the objects that the stack has for specs of this kind, by default in its own namespace."""
        wanted = (self.stack.labels | {resources.KIND: kind}).items()
        found = (snapshot or self.here).of(object_kind).values()
        return [obj for obj in found if wanted <= resources.labels_of(obj).items() and not resources.is_leaving(obj)]

    @functools.cached_property
    def pods_by_run(self) -> Mapping[str | None, list[Object]]:
        grouped = collections.defaultdict(list)
        for pod in self.here.of("Pod").values():
            if not resources.is_leaving(pod):
                grouped[resources.labels_of(pod).get(resources.RUN_ID)].append(pod)
        return grouped

    def progress(self, deployment: Object) -> Progress:
        """Return a server's progress. If it waits for GPUs, its trouble says who has them."""
        progress, pool = self.here.progress(deployment), resources.labels_of(deployment).get(resources.POOL)
        if progress.done and not progress.trouble:
            its_pods = (pod for version in self.here.versions(deployment) for pod in self.here.owned_by(version))
            return progress._replace(trouble=restarts.recent_crash(filter(pods.is_alive, its_pods)))
        if not (pool and progress.trouble and "Insufficient nvidia.com/" in progress.trouble.cause):
            return progress
        [(resource, count)] = requests.gpus_of(deployment["spec"]["template"]["spec"]).most_common(1)
        cause = self.why_waiting(pool, resource, count)
        return progress._replace(trouble=dataclasses.replace(progress.trouble, cause=cause))

    def why_waiting(self, pool: str, resource: str, needed: int, run: str = "") -> str:
        namespace = self.stack.namespace
        try:
            return gpus.why_waiting(self.usage, pool, resource, needed, namespace, (namespace, run) if run else None)
        except ApiError:
            # Someone with rights in one namespace may not see who else holds GPUs.
            return f"needs {needed} of {resource} in {pool}"
