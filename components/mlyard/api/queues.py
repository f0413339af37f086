"""Define what a run or a trial asks of the cluster: GPUs from a pool's queue, and room for its pods."""

import collections

from mlyard.api.base import Part
from mlyard.api.resources import Object


class Ask(Part):
    """Is a number of pods that each need `each` of one kind of GPU."""

    resource: str
    each: int
    pods: int


class Queue(Part):
    """Says in which pool's queue to wait, and for what."""

    pool: str
    asks: tuple[Ask, ...]
    priority: int
    team: str | None = None

    @property
    def gpus(self) -> collections.Counter[str]:
        total = collections.Counter[str]()
        for ask in self.asks:
            total[ask.resource] += ask.each * ask.pods
        return total


class GangRole(Part):
    """Is one role of a group whose pods start together. `pods` of it need room before any starts."""

    role: str
    pods: int
    spec: Object
    """As much of a pod's spec as decides where it fits."""
    least: int | None = None
    most: int | None = None
    queued: int | None = None
    """For how many pods it holds quota, if that is more than `pods`."""
    order: int | None = None
    pool: str | None = None
    nodes: dict[str, int] | None = None
    """How many pods the controller has planned for each node."""
