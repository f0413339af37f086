"""Wait for Deployments, DaemonSets and Pools to roll out, and give up early on those that cannot."""

import collections
import functools
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from mlyard.api import Object, resources
from mlyard.api.following import Follows, newest_first
from mlyard.api.runs import Run
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import pods
from mlyard.errors import MlyardError
from mlyard.kinds.protocol import AddOn
from mlyard.text import some

KINDS = ("Deployment", "DaemonSet", "Pool")
POLL_SECONDS = 1
# Up to this many workloads are read one by one.
_FEW = 3
# Long enough for a new cloud node and a CUDA image.
_GIVE_UP_SECONDS = 30 * 60
_SECONDS_TO_RELEASE = 120
# The kubelet waits up to five minutes before it restarts a container that keeps ending.
_SECONDS_TO_RESTART = 330


class Workload(NamedTuple):
    kind: str
    namespace: str
    name: str


class CannotStartError(MlyardError):
    """Some servers' pods will not start unless something is changed."""

    def __init__(self, causes: Mapping[Workload, str]) -> None:
        super().__init__("\n".join(f"{workload.name} cannot start: {cause}" for workload, cause in causes.items()))
        self.workloads = set(causes)


class Progress(NamedTuple):
    ready: int
    wanted: int
    done: bool
    trouble: pods.Trouble | None = None


def workloads(objects: Iterable[Object]) -> list[Workload]:
    awaited = (obj for obj in objects if obj["kind"] in KINDS and resources.ELASTIC not in resources.labels_of(obj))
    return [Workload(obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"]) for obj in awaited]


def of_add_ons(releases: Iterable[AddOn]) -> list[Workload]:
    return [Workload("Deployment", resources.SYSTEM_NAMESPACE, each.deployment) for each in releases]


def described(pending: Mapping[Workload, Progress]) -> str:
    """Say in one line what is being waited for."""
    waits = (
        f"{workload.name} ({it.trouble.cause})" if it.trouble else workload.name for workload, it in pending.items()
    )
    return f"waiting for {some(waits)}" if pending else ""


class Snapshot:
    """Shows one namespace at one moment. Each kind is listed once, when it is first needed."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.of = functools.cache(lambda kind: {obj["metadata"]["name"]: obj for obj in api.list(kind, namespace)})

    def find(self, workload: Workload) -> Object | None:
        return self.of(workload.kind).get(workload.name)

    def progress(self, workload: Object) -> Progress:
        status, metadata = workload.get("status", {}), workload["metadata"]
        if workload["kind"] == "Pool":
            return Progress(0, 0, status.get("observedGeneration", 0) >= metadata["generation"])
        if workload["kind"] == "Deployment":
            wanted, keys = workload["spec"]["replicas"], ["replicas", "updatedReplicas", "availableReplicas"]
        else:
            wanted, keys = status.get("desiredNumberScheduled", 0), ["updatedNumberScheduled", "numberAvailable"]
        if workload["kind"] == "Deployment" and not wanted and metadata["generation"] == 1:
            # It has never had a pod, so there is nothing for Kubernetes to start or stop.
            return Progress(0, 0, True)
        if status.get("observedGeneration", 0) < metadata["generation"]:
            return Progress(0, wanted, False)
        if workload["spec"].get("paused") and (follows := Follows.of(workload)):
            return self._while_paused(workload, follows)
        current = self._current_pods(workload)
        ready = sum(map(pods.is_ready, current))
        if ready >= wanted and all(status.get(key, 0) == wanted for key in keys):
            return Progress(ready, wanted, True)
        if _has_enough(workload, current):
            return Progress(ready, wanted, True, self.worst_trouble(current))
        if refused := resources.condition(workload, "ReplicaFailure"):
            return Progress(ready, wanted, False, pods.Trouble(f"its pods are refused: {refused['message']}", 20))
        return Progress(ready, wanted, False, self.worst_trouble(current))

    def _while_paused(self, deployment: Object, follows: Follows) -> Progress:
        ready, wanted = deployment.get("status", {}).get("readyReplicas", 0), deployment["spec"]["replicas"]
        if follows.obstacle(self.run(follows.run_name)):
            # Nothing waits for training.
            return Progress(ready, wanted, True, self.worst_trouble(self._pods(deployment)))
        cause = "the controller has yet to release its newest version"
        return Progress(ready, wanted, False, pods.Trouble(cause, _SECONDS_TO_RELEASE, kind=pods.Cause.NOT_RELEASED))

    def worst_trouble(self, among: Iterable[Object]) -> pods.Trouble | None:
        troubles = (pods.trouble(pod, self.of("Event").values()) for pod in among if not pods.is_ready(pod))
        return min(filter(None, troubles), key=lambda trouble: trouble.patience, default=None)

    def run(self, name: str) -> Run | None:
        stored = self.of("Run").get(name)
        return Run.parse(stored) if stored else None

    def owned_by(self, owner: Object) -> list[Object]:
        return self._by_owner[owner["metadata"]["uid"]]

    def versions(self, deployment: Object) -> list[Object]:
        """Return its ReplicaSets, the newest first."""
        return newest_first(self.owned_by(deployment))

    def _pods(self, deployment: Object) -> list[Object]:
        return [pod for each in self.versions(deployment) for pod in self.owned_by(each) if pods.is_alive(pod)]

    @functools.cached_property
    def _by_owner(self) -> Mapping[str, list[Object]]:
        owned = collections.defaultdict(list)
        for obj in self._replica_sets_and_pods():
            for owner in obj["metadata"].get("ownerReferences", []):
                owned[owner["uid"]].append(obj)
        return owned

    def _replica_sets_and_pods(self) -> list[Object]:
        return [*self.of("ReplicaSet").values(), *self.of("Pod").values()]

    def _current_pods(self, workload: Object) -> list[Object]:
        """Leave out pods of the version before, whose crashes are what this rollout may be fixing."""
        annotations, owned = resources.annotations_of(workload), self.owned_by(workload)
        if workload["kind"] == "Deployment":
            revision = annotations.get(resources.REVISION)
            newest = [each for each in owned if resources.annotations_of(each).get(resources.REVISION) == revision]
            owned = [pod for replica_set in newest for pod in self.owned_by(replica_set)]
        else:
            generation = annotations.get("deprecated.daemonset.template.generation")
            owned = [pod for pod in owned if resources.labels_of(pod).get("pod-template-generation") == generation]
        return list(filter(pods.is_alive, owned))


class _SnapshotOfOne(Snapshot):
    """Reads only one workload and what it owns, which is quicker in a namespace that has many."""

    def __init__(self, api: Api, workload: Workload) -> None:
        super().__init__(api, workload.namespace)
        self._api, self._namespace = api, workload.namespace
        self._live = api.get(workload.kind, workload.name, workload.namespace)

    def find(self, workload: Workload) -> Object | None:
        return self._live

    def _replica_sets_and_pods(self) -> list[Object]:
        labels = self._live["spec"].get("selector", {}).get("matchLabels") if self._live else None
        return [obj for kind in ("ReplicaSet", "Pod") for obj in self._api.list(kind, self._namespace, labels)]


def _has_enough(workload: Object, current: list[Object]) -> bool:
    """Say whether a server that KEDA scales has rolled out. Replicas above its least may wait for room."""
    least, status = resources.annotations_of(workload).get(resources.LEAST_REPLICAS), workload.get("status", {})
    if least is None or status.get("replicas", 0) > status.get("updatedReplicas", 0):
        return False
    if int(least) == 0 and current and all(map(pods.is_unschedulable, current)):
        return True
    return sum(map(pods.is_ready, current)) >= max(int(least), 1)


class Watch:
    """Follows rollouts from poll to poll, to tell a passing trouble from a lasting one."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting_since: dict[Workload, float] = {}
        self._troubled_since: dict[tuple[Workload, str], float] = {}
        self.snapshots: dict[str, Snapshot] = {}
        """What the last poll saw of each namespace."""

    def pending(self, asked: Collection[Workload]) -> dict[Workload, Progress]:
        """Return those that are not done yet. Raise CannotStartError, naming each, if any never will be."""
        self.snapshots = {name: Snapshot(self._api, name) for name in {each.namespace for each in asked}}
        pending, failures = {}, {}
        for workload in asked:
            snapshot = _SnapshotOfOne(self._api, workload) if len(asked) <= _FEW else self.snapshots[workload.namespace]
            live = snapshot.find(workload)
            if live is None:
                failures[workload] = "it has been deleted; `mlyard up` brings it back"
            elif not (progress := snapshot.progress(live)).done:
                pending[workload] = progress
                if self._is_hopeless(workload, progress.trouble, snapshot):
                    failures[workload] = str(progress.trouble or "it is not ready after 30 minutes")
        if failures:
            raise CannotStartError(failures)
        return pending

    def _is_hopeless(self, workload: Workload, trouble: pods.Trouble | None, snapshot: Snapshot) -> bool:
        now = time.monotonic()
        if now - self._waiting_since.setdefault(workload, now) > _GIVE_UP_SECONDS:
            return True
        if trouble is None:
            return False
        key = (workload, trouble.cause.split()[0])
        if trouble.kind is pods.Cause.NO_NODE_FITS and any(map(resources.is_leaving, snapshot.of("Pod").values())):
            # A pod on its way out may hold the very GPU that this one needs.
            self._troubled_since.pop(key, None)
        patience = trouble.patience
        is_of_the_platform = workload[:2] == ("Deployment", resources.SYSTEM_NAMESPACE)
        if not patience and is_of_the_platform and not workload.name.startswith(resources.RECONCILER):
            # The platform's controllers end whenever the API server is away, which looks like a crash loop afterwards.
            # A reconciler outlasts that, and ends only if its settings are wrong.
            patience = _SECONDS_TO_RESTART
        return now - self._troubled_since.setdefault(key, now) >= patience
