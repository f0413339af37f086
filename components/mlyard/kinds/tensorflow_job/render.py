"""Render a TensorFlow cluster: its workers, parameter servers, chief and evaluator."""

from typing import ClassVar, Literal

from mlyard.api import Object, resources
from mlyard.kinds.tensorflow_job.spec import TensorFlowJob
from mlyard.model import Role, values
from mlyard.pods import job_sets, tasks, variables
from mlyard.pods.groups import TaskGroup
from mlyard.pods.metadata import compact
from mlyard.resolved import ResolvedSpec

_Role = Role[TensorFlowJob]


def variable_names(resolved: ResolvedSpec[TensorFlowJob], role: Role) -> set[str]:
    names = variables.of_a_task(resolved.spec, role) | {"TF_CONFIG"}
    if resolved.spec.evaluator:
        names.add("MLYARD_DONE_FILE")
    if resolved.spec.parameter_servers:
        names.add("GRPC_FAIL_FAST")
    return names


class Cluster(TaskGroup[TensorFlowJob]):
    TASK_TYPES: ClassVar = {"workers": "worker", "parameterServers": "ps", "chief": "chief", "evaluator": "evaluator"}

    def submission(self) -> Object:
        deciding = ["chief" if "chief" in self.job.tasks else "worker"]
        if self.job.evaluator:
            deciding.append("evaluator")
        job_set = job_sets.job_set(self.job.retries, deciding, [self._replicated(role) for role in self.job.roles])
        if self.job.parameter_servers:
            rule = {"name": "noRetryLeft", "action": "FailJobSet", "targetReplicatedJobs": ["worker"]}
            job_set["failurePolicy"]["rules"].append(rule)
        grace = self.job.evaluator and values.seconds(self.job.evaluator.grace)
        return job_sets.submission(self.stack, self.resolved, job_set, self.shipped, evaluatorGrace=grace)

    def pod(self, role: _Role, *additions: Object) -> Object:
        if self._is_a_plain_server(role):
            return super().pod(role, {"spec": {"containers": [{"name": resources.MAIN_CONTAINER, "args": None}]}})
        # An evaluator holds no state, so the kubelet may restart it for as long as training lasts.
        return super().pod(role, {"spec": {"restartPolicy": "OnFailure"}} if role.name == "evaluator" else {})

    def is_launched(self, role: _Role) -> bool:
        return self._is_a_plain_server(role) or super().is_launched(role)

    def launcher_arguments(self, role: _Role) -> list[str]:
        return [] if self._is_a_plain_server(role) else super().launcher_arguments(role)

    def start(self, role: _Role) -> Literal["named", "together"] | None:
        if self.size == 1 or role.name == "evaluator":
            return None
        all_launched = all(self.is_launched(each) for each in self.job.roles if each.name != "evaluator")
        # Among parameter servers a worker may rejoin, long after the others' launchers have ended.
        return "together" if all_launched and not self.job.parameter_servers else "named"

    def plain_variables(self, role: _Role) -> dict[str, str]:
        return super().plain_variables(role) | compact(
            MLYARD_DONE_FILE=f"{tasks.run_folder(self.resolved)}/DONE" if self.job.evaluator else None,
            GRPC_FAIL_FAST="use_caller" if self.job.parameter_servers else None,
        )

    def derived_variables(self, role: _Role) -> dict[str, str]:
        # An Estimator refuses a cluster of one worker, so an image that runs alone is told of none, as under Kubeflow.
        if self.size == 1 and not (self.job.program or self.job.module):
            return {}
        task = f'{{"type": "{self.TASK_TYPES[role.name]}", "index": $(MLYARD_INDEX)}}'
        return {"TF_CONFIG": f'{{"cluster": $({resources.CLUSTER}), "task": {task}, "environment": "cloud"}}'}

    def _is_a_plain_server(self, role: _Role) -> bool:
        """Say whether the launcher runs a `tf.distribute.Server` in place of the program."""
        return self.job.mlyard_serves and role.name in ("workers", "parameterServers")

    def _replicated(self, role: _Role) -> Object:
        changes: Object = {}
        # Only a worker among parameter servers can rejoin alone.
        if role.name == "workers" and self.job.parameter_servers:
            rule = {"action": "Ignore", "onPodConditions": job_sets.EVICTED}
            changes |= {"backoffLimit": self.job.retries, "podFailurePolicy": {"rules": [rule]}}
        if role.name == "workers" and self.job.success == "firstWorker" and "chief" not in self.job.tasks:
            changes["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
        return job_sets.replicated(self.TASK_TYPES[role.name], role.replicas, self.pod(role), **changes)
