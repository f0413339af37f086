"""Decide who may start. One pass sees every request and every node, so no two runs are given the same room.

Kueue shares out a pool's GPUs as one sum, and knows nothing of nodes. So a run that it admits starts only if all its
pods fit, by GPUs, CPU and memory. Otherwise the run stands aside: it gives its quota back, and the nodes that are
closest to taking it are kept for it as they drain. The rest of the pool goes on.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence

from mlyard.api import Object, resources
from mlyard.api.base import Time
from mlyard.api.pools import Pool
from mlyard.api.queues import GangRole, Queue
from mlyard.cluster.nodes import requests as amounts
from mlyard.cluster.nodes.capacity import Capacity, Placement
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller.decisions import placing, preemption, requests, scheduling_gates
from mlyard.controller.decisions.actions import Step
from mlyard.controller.decisions.requests import STOOD_ASIDE, Answer, Request, Verdict

Name = tuple[str, str]
"""A namespace, and a name in it."""


@dataclasses.dataclass(frozen=True)
class ObservedCluster:
    now: Time
    usage: Usage
    requests: Sequence[Request]
    granted: Mapping[Name, Placement]
    """The room of those that were told to start, whose JobSets may not be seen yet."""
    job_sets: Sequence[Object]
    services: Sequence[Object]
    """Those that list the instances of an app."""
    instances: Sequence[Object]
    """The pods of each app that has one behind a scheduling gate."""
    has_autoscaler: bool


@dataclasses.dataclass
class Decision:
    verdicts: dict[Name, Verdict] = dataclasses.field(default_factory=dict)
    kept_idle: dict[str, collections.Counter[str]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(collections.Counter)
    )
    """The free GPUs of each pool that are kept for runs which stand aside. Kueue must not hand them out."""
    steps: list[Step] = dataclasses.field(default_factory=list)


def decide(observed: ObservedCluster) -> Decision:
    return _Pass(observed).decide()


class _Pass:
    def __init__(self, observed: ObservedCluster) -> None:
        self._observed, self._usage, self._decision = observed, observed.usage, Decision()
        self._workloads = {resources.namespaced_name(each): each for each in observed.usage.workloads}
        self._room = _free_capacity(observed)
        self._queues_with_a_head: set[str] = set()
        # Room only shrinks during a pass, so pods that did not fit need not be tried again.
        self._lacks: dict[str, str] = {}
        self._lacks_when_idle: dict[str, str] = {}

    def decide(self) -> Decision:
        for request in sorted(self._observed.requests, key=self._order):
            self._decision.verdicts[request.key] = self._verdict(request)
        observed = self._observed
        self._decision.steps += scheduling_gates.decide(self._usage, self._room, observed.services, observed.instances)
        return self._decision

    def _order(self, request: Request) -> tuple[int, Time, str]:
        return -request.queue.priority if request.queue else 0, request.since, request.name

    def _verdict(self, request: Request) -> Verdict:
        queue, workload = request.queue, self._workloads.get(request.key)
        pool = self._usage.pools.get(queue.pool) if queue else None
        name = ""
        if queue:
            name = pool.queue_name(queue.team) if pool else f"mlyard-{queue.pool}"
        may_start = queue is None or requests.has_its_turn(workload)
        if may_start and request.key in self._observed.granted:
            return Verdict(Answer.START, name, placement=self._observed.granted[request.key])
        if may_start and (placement := self._find(request)):
            self._room.take(placement)
            return Verdict(Answer.START, name, placement=placement)
        if queue is None:
            return Verdict(Answer.WAIT, lack=self._lacks[request.shape])
        if pool is None or not queue.gpus <= collections.Counter(pool.status.for_jobs):
            return Verdict(Answer.TOO_LARGE, name)
        if lack := self._lack_when_idle(request):
            return Verdict(Answer.TOO_LARGE, name, lack=lack)

        has_stood_aside = workload is not None and STOOD_ASIDE in resources.annotations_of(workload)
        if not (may_start or has_stood_aside or self._preempts_by_node(request, queue, pool, name)):
            self._queues_with_a_head.add(name)
            return Verdict(Answer.WAIT, name)
        if has_stood_aside and (placement := self._find(request)):
            # Until it is back in the queue, Kueue would give its GPUs to those behind it.
            self._keep(placement, None if workload and workload["spec"]["active"] else pool)
            return Verdict(Answer.WAIT, name)
        self._make_room(request, queue, pool, name)
        return Verdict(Answer.STAND_ASIDE, name, lack=self._lacks[request.shape])

    def _find(self, request: Request) -> Placement | None:
        if request.shape in self._lacks:
            return None
        placement = self._room.find(request.roles, self._emptiest if request.spread else self._room.free_gpus)
        if placement is None:
            self._lacks[request.shape] = self._room.lack(request.roles)
        return placement

    def _lack_when_idle(self, request: Request) -> str:
        if request.shape not in self._lacks_when_idle:
            fits = self._when_idle.find(request.roles) is not None
            self._lacks_when_idle[request.shape] = "" if fits else self._when_idle.lack(request.roles)
        return self._lacks_when_idle[request.shape]

    def _preempts_by_node(self, request: Request, queue: Queue, pool: Pool, name: str) -> bool:
        """Say whether the next in a queue must be kept from Kueue, which could stop jobs and still free no node."""
        # With teams, only Kueue knows whose jobs may be stopped.
        if name in self._queues_with_a_head or pool.spec.teams or all(ask.each == 1 for ask in queue.asks):
            return False
        return bool(preemption.candidates(self._usage, pool, name, queue)) and self._find(request) is None

    def _make_room(self, request: Request, queue: Queue, pool: Pool, name: str) -> None:
        candidates = preemption.candidates(self._usage, pool, name, queue)
        if plan := preemption.plan(self._usage, self._room, request.roles, candidates):
            self._decision.steps.append(
                Step(None, [preemption.evict(each, self._observed.now) for each in plan.victims])
            )
            placement: Placement | None = plan.placement
        else:
            placement = self._unpromised.find(request.roles, self._emptiest)
        if placement:
            self._unpromised.take(placement)
            self._keep(placement, pool)

    def _keep(self, placement: Placement, out_of: Pool | None) -> None:
        """Keep this room from later requests and, given a pool, what is free of it from Kueue."""
        for role in placement:
            if out_of:
                self._decision.kept_idle[out_of.name] += self._free_gpus_of(role)
            self._room.take([role])

    def _free_gpus_of(self, role: GangRole) -> collections.Counter[str]:
        free = collections.Counter[str]()
        for resource, each in amounts.gpus_of(role.spec).items():
            for node, count in (role.nodes or {}).items():
                free[resource] += min(self._room.free(node, resource), each * count)
        return free

    def _emptiest(self, node: str) -> int:
        return -self._room.free_gpus(node)

    @functools.cached_property
    def _when_idle(self) -> Capacity:
        """What would be free if every run had ended. Servers and other people's pods may stay for ever."""
        lasting = (pod for pod in self._usage.placed if pod.job_set is None)
        return Capacity(self._usage, lasting, has_autoscaler=self._observed.has_autoscaler)

    @functools.cached_property
    def _unpromised(self) -> Capacity:
        return self._when_idle.copy()


def _free_capacity(observed: ObservedCluster) -> Capacity:
    """Return what is free once the runs and apps that have begun have all the pods that they need."""
    now = observed.usage
    room = Capacity(now, now.placed, has_autoscaler=observed.has_autoscaler)
    ours = [pod for pod in now.pods if pod.role]
    placed = collections.Counter((pod.namespace, pod.job_set or pod.name, pod.role) for pod in ours if pod.node)
    begun = {(pod.namespace, pod.name) for pod in ours if not (pod.is_gated or pod.has_ended)}
    holders = [each for each in observed.job_sets if not (placing.is_over(each) or resources.is_leaving(each))]
    holders += [
        each
        for each in observed.services
        if resources.GANG in resources.labels_of(each) and resources.namespaced_name(each) in begun
    ]
    for holder in holders:
        for role in placing.plan_of(holder):
            if (missing := role.pods - placed[*resources.namespaced_name(holder), role.role]) > 0:
                room.take_what_fits(role.but(pods=missing))
    seen = set(map(resources.namespaced_name, holders))
    for name, placement in observed.granted.items():
        if name not in seen:
            room.take(placement)
    return room
