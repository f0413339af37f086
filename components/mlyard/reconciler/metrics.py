"""Serve Prometheus metrics. They are read from the record at each scrape, so a restart loses none."""

from collections.abc import Callable, Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mlyard.cluster.following import Following


class Progress(Collector):
    def __init__(self, stack: str, read: Callable[[], Following]) -> None:
        self._stack, self._read = stack, read

    def describe(self) -> list[GaugeMetricFamily]:
        """Describe no metrics, since registering the collector would otherwise read the cluster."""
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = self._read()
        record, checked = now.record, now.record.checked_at
        gauges = {
            "in_sync": ("1 if the branch's newest commit is deployed", now.is_in_sync),
            "update_failing": ("1 if its update has failed", bool(record.last and record.last.outcome.is_failure)),
            "fetch_failing": ("1 if the branch cannot be fetched", record.unreachable is not None),
            "drifted": ("1 if the last check found drift, or failed", record.drift is not None),
            "suspended": ("1 while the stack is suspended", now.suspension is not None),
            "checked_timestamp_seconds": ("When it last looked at the branch", checked.timestamp() if checked else 0),
        }
        for name, (meaning, value) in gauges.items():
            gauge = GaugeMetricFamily(f"mlyard_source_{name}", meaning, labels=["stack"])
            gauge.add_metric([self._stack], float(value))
            yield gauge


def serve(stack: str, read: Callable[[], Following], port: int) -> None:
    prometheus_client.REGISTRY.register(Progress(stack, read))
    prometheus_client.start_http_server(port)
