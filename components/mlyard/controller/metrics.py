"""Serve Prometheus metrics. Those of runs and pools are read from the cache at each scrape, so a restart loses none."""

import collections
from collections.abc import Callable, Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mlyard.api import resources, runs
from mlyard.api.runs import Run
from mlyard.cluster.nodes.usage import Usage
from mlyard.controller.cache import Cache

PASSES = prometheus_client.Histogram("mlyard_pass_seconds", "How long the controller's passes take", ["loop"])
FAILURES = prometheus_client.Counter("mlyard_pass_failures", "Passes that failed, and are tried again", ["loop"])
LEADER = prometheus_client.Gauge("mlyard_leader", "1 on the replica that acts")

_OF_A_JOB = ["stack", "name"]


class ClusterState(Collector):
    def __init__(self, cache: Cache, is_leader: Callable[[], bool]) -> None:
        self._cache, self._is_leader = cache, is_leader

    def describe(self) -> list[GaugeMetricFamily]:
        """Describe no metrics, since registering the collector would otherwise read the cluster."""
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # From both replicas, each figure would count twice in a sum.
        if not self._is_leader():
            return
        phases = GaugeMetricFamily("mlyard_run_phase", "1 for each job's current run", labels=[*_OF_A_JOB, "phase"])
        restarts = GaugeMetricFamily("mlyard_run_restarts", "How often that run has restarted", labels=_OF_A_JOB)
        by_job = collections.defaultdict(list)
        for each in Run.parse_all(self._cache.list("Run")):
            by_job[each.metadata.namespace, each.spec.submission].append(each)
        for submission in self._cache.list("Submission"):
            name, stack = submission["metadata"]["name"], resources.labels_of(submission).get(resources.STACK, "")
            if run := runs.newest(by_job[submission["metadata"]["namespace"], name], submission["spec"]["runId"]):
                phases.add_metric([stack, name, run.phase], 1)
                restarts.add_metric([stack, name], run.status.restarts)
        labels = ["pool", "resource", "simulated", "state"]
        gpus = GaugeMetricFamily("mlyard_pool_gpus", "A pool's GPUs: declared, healthy and used", labels=labels)
        queues = GaugeMetricFamily("mlyard_queue_length", "Runs that wait for a pool's GPUs", labels=["pool"])
        now = Usage(self._cache, self._cache.pod_usage())
        for name, pool in now.pools.items():
            queues.add_metric([name], len(list(now.queue(name))))
            for resource, per_node in pool.spec.offers.items():
                used = sum(hold.gpus for hold in now.held(name, resource))
                declared = per_node * pool.spec.nodes
                counts = {"declared": declared, "healthy": now.total(name, resource), "used": used}
                for state, count in counts.items():
                    gpus.add_metric([name, resource, str(pool.spec.simulated).lower(), state], count)
        yield from (phases, restarts, gpus, queues)


def serve(cache: Cache, is_leader: Callable[[], bool], host: str, port: int) -> None:
    LEADER.set_function(is_leader)
    prometheus_client.REGISTRY.register(ClusterState(cache, is_leader))
    prometheus_client.start_http_server(port, host)
