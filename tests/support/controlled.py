"""The controller on an API in memory, with the parts of Pulumi, JobSet and the kubelet played by the test."""

from mlyard.controller import runs
from support.fake_api import FakeApi

A, B, C = "a" * 10, "b" * 10, "c" * 10


class Cluster(FakeApi):
    def submit(self, run_id, name="job", labels=None, **fields):
        template = {
            "for": run_id,
            "after": list(fields.get("after", {}).values()),
            "failurePolicy": {"maxRestarts": 3},
            "successPolicy": {"targetReplicatedJobs": ["chief"]},
        }
        spec = {"runId": run_id, "files": {"file-0": run_id}, "template": template, **fields}
        if live := self.objects.get(("Submission", "ns", name)):
            live["spec"] = spec
        else:
            metadata = {"name": name, "namespace": "ns", "labels": labels or {}}
            self.create({"kind": "Submission", "metadata": metadata, "spec": spec})

    def end(self, outcome="Completed", name=None):
        for job_set in self.list("JobSet", labels=name and {"mlyard.dev/name": name}):
            if "status" not in job_set:
                self.patch(job_set, {"status": {"conditions": [{"type": outcome, "status": "True"}]}})

    def add_pod(self, role, index, phase="Running", run_id=A, **state):
        labels = {
            "mlyard.dev/name": "job",
            "mlyard.dev/run-id": run_id,
            "jobset.sigs.k8s.io/replicatedjob-name": role,
            "batch.kubernetes.io/job-completion-index": str(index),
        }
        number = len(self.created)
        container = {"name": "main", "image": "typo", "containerID": f"{id(self)}-{number}", "state": state}
        pod = {
            "kind": "Pod",
            "metadata": {"name": f"pod-{number}", "namespace": "ns", "labels": labels},
            "spec": {"restartPolicy": "Never", "containers": [{"name": "main"}]},
            "status": {"phase": phase, "containerStatuses": [container]},
        }
        return self.create(pod)

    def log(self, pod, **query):
        yield f"said by {pod['metadata']['name']}"

    def drop(self, kind):
        for obj in self.list(kind):
            self.delete(obj)

    def settle(self):
        """Return the seconds after which the controller wants to look again."""
        for _ in range(4):
            names = {"job"} | {each["metadata"]["name"] for each in self.list("Submission")}
            waits = [runs.reconcile(self, "ns", name) for name in sorted(names)]
        return min(waits)

    def run(self, name="job"):
        return max(self.list("Run", labels={"mlyard.dev/name": name}), key=lambda run: run["spec"]["number"])

    @property
    def phases(self):
        return {run["spec"]["runId"]: run.get("status", {}).get("phase") for run in self.list("Run")}

    @property
    def starts(self):
        return [name.rpartition("-")[2] for kind, name in self.created if kind == "JobSet"]
