"""Serve Prometheus metrics. Those of runs and pools are read at each scrape, so a restart loses none."""

import collections
from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.cluster.nodes.usage import Usage

PASSES = prometheus_client.Histogram("mlyard_pass_seconds", "How long the controller's passes take", ["loop"])
FAILURES = prometheus_client.Counter("mlyard_pass_failures", "Passes that failed, and are tried again", ["loop"])

_OF_A_JOB = ["stack", "name"]


class ClusterState(Collector):
    def __init__(self, api: Api) -> None:
        self._api = api

    def describe(self) -> list[GaugeMetricFamily]:
        """Describe no metrics, since registering the collector would otherwise read the cluster."""
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        phases = GaugeMetricFamily("mlyard_run_phase", "1 for each job's current run", labels=[*_OF_A_JOB, "phase"])
        restarts = GaugeMetricFamily("mlyard_run_restarts", "How often that run has restarted", labels=_OF_A_JOB)
        runs = collections.defaultdict(list)
        for each in self._api.list("Run"):
            runs[each["metadata"]["namespace"], each["spec"]["submission"]].append(each)
        for submission in self._api.list("Submission"):
            name, stack = submission["metadata"]["name"], resources.labels_of(submission).get(resources.STACK, "")
            if run := resources.newest(runs[submission["metadata"]["namespace"], name], submission["spec"]["runId"]):
                phases.add_metric([stack, name, resources.phase_of(run)], 1)
                restarts.add_metric([stack, name], run.get("status", {}).get("restarts", 0))
        labels = ["pool", "resource", "simulated", "state"]
        gpus = GaugeMetricFamily("mlyard_pool_gpus", "A pool's GPUs: declared, healthy and used", labels=labels)
        queues = GaugeMetricFamily("mlyard_queue_length", "Runs that wait for a pool's GPUs", labels=["pool"])
        now = Usage(self._api)
        for name, pool in now.pools.items():
            queues.add_metric([name], len(list(now.queue(name))))
            for resource, per_node in pool["spec"].get("offers", {}).items():
                used = sum(hold.gpus for hold in now.held(name, resource))
                declared = per_node * pool["spec"]["nodes"]
                counts = {"declared": declared, "healthy": now.total(name, resource), "used": used}
                for state, count in counts.items():
                    gpus.add_metric([name, resource, str(pool["spec"]["simulated"]).lower(), state], count)
        yield from (phases, restarts, gpus, queues)


def serve(api: Api) -> None:
    prometheus_client.REGISTRY.register(ClusterState(api))
    prometheus_client.start_http_server(resources.METRICS_PORT)
