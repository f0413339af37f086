"""A cluster in which all is real but the kubelet, which a thread plays."""

import collections
import contextlib
import threading

from mlyard.api import resources
from mlyard.api.runs import Run
from mlyard.cluster.nodes import usage
from mlyard.cluster.workloads import pods
from mlyard.errors import MlyardError
from support import objects
from support.objects import NAMESPACE
from support.yard import eventually


class LiveCluster:
    def __init__(self, server):
        self.server, self.api = server, server.api()
        self.job_sets = collections.defaultdict(set)
        """For each run, the UIDs of all JobSets that any of its pods belonged to."""
        self.never_start = set()
        self._stopping = threading.Event()
        self._kubelet = threading.Thread(target=self._play_kubelet, daemon=True)

    def __enter__(self):
        self.server.start_workload_controllers()
        self._kubelet.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._kubelet.join()

    def _play_kubelet(self):
        while not self._stopping.wait(0.2):
            with contextlib.suppress(MlyardError):
                for pod in self.api.list("Pod", NAMESPACE):
                    self._tend(pod)

    def _tend(self, pod):
        labels = resources.labels_of(pod)
        if uid := labels.get("jobset.sigs.k8s.io/jobset-uid"):
            self.job_sets[labels["jobset.sigs.k8s.io/jobset-name"]].add(uid)
        if "nodeName" not in pod["spec"]:
            return
        if resources.is_leaving(pod):
            if not pods.has_ended(pod):
                self.api.patch(pod, {"status": {"phase": "Failed"}}, "status")
            self.api.delete(pod, gracePeriodSeconds=0)
        elif pods.is_pending(pod) and labels.get(resources.NAME) not in self.never_start:
            unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            self.api.patch(pod, {"metadata": unchanged, "status": {"phase": "Running"}}, "status")

    def add_pool(self, per_node, names=("a", "b"), **fields):
        for obj in (*(objects.node(name, per_node) for name in names), objects.pool(names, per_node, **fields)):
            self.api.create(obj)

    def submit(self, name, count=1, gpus=0, run_id=objects.A, **fields):
        self.api.apply(objects.submission(run_id, name, roles=objects.workers(count, gpus), **fields), "test")

    def start(self, name, *size, **fields):
        """Submit a job, and return the nodes of its pods once they run."""
        self.submit(name, *size, **fields)
        return eventually(lambda: self.nodes_of(name))

    def finish(self, name, phase="Succeeded"):
        for pod in self.pods(name):
            if pods.phase(pod) == "Running":
                self.api.patch(pod, {"status": {"phase": phase}}, "status")

    def pods(self, name):
        return self.api.list("Pod", NAMESPACE, {resources.NAME: name})

    def nodes_of(self, name):
        return sorted(pod["spec"]["nodeName"] for pod in self.pods(name) if pods.phase(pod) == "Running")

    def runs(self, name=None):
        return Run.parse_all(self.api.list("Run", NAMESPACE, name and {resources.NAME: name}))

    def until(self, name, reason):
        return eventually(lambda: next((run for run in self.runs(name) if run.status.reason == reason), None))

    def admitted(self):
        workloads = self.api.list("Workload", NAMESPACE)
        return sorted(resources.labels_of(each)[resources.NAME] for each in workloads if usage.is_admitted(each))
