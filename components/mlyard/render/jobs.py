"""A job is an inert Submission. The controller makes a Run and a JobSet from it, once for each run ID."""

import base64
import dataclasses
import functools
import importlib.resources
from collections.abc import Sequence
from typing import NamedTuple

from mlyard import spec
from mlyard.render import pods, servers, tasks
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources, values
from mlyard.spec.jobs import Group
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

_EVICTED = [{"type": "DisruptionTarget", "status": "True"}]
_NO_LIMIT = 2**31 - 1


class Shipped(NamedTuple):
    """A ConfigMap's keys cannot hold folders, so files are numbered, and the pod's volume gives them their paths."""

    keys: dict[str, str]
    encoded: dict[str, str]

    @classmethod
    def of(cls, resolved: ResolvedSpec, *runtime: str) -> "Shipped":
        files = {name: runtime_file(name) for name in runtime}
        files |= {f"program/{name}": content for name, content in resolved.files.items()}
        keys = {path: f"file-{number}" for number, path in enumerate(files)}
        return cls(keys, {keys[path]: base64.b64encode(content).decode() for path, content in files.items()})


@functools.cache
def runtime_file(name: str) -> bytes:
    return importlib.resources.files("mlyard.runtime").joinpath(name).read_bytes()


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    job = resolved.spec
    assert isinstance(job, Group)
    shipped = Shipped.of(resolved, *["launch.py"] * any(tasks.is_launched(resolved, role) for role in job.roles))
    roles = [_role(job, *each) for each in tasks.templates(stack, resolved, shipped.keys)]
    deciding = ["chief" if "chief" in job.tasks else "worker"] + ["evaluator"] * ("evaluator" in job.tasks)
    template = job_set(job.retries, deciding, roles)
    if "parameterServers" in job.tasks:
        rule = {"name": "noRetryLeft", "action": "FailJobSet", "targetReplicatedJobs": ["worker"]}
        template["failurePolicy"]["rules"].append(rule)
    evaluator = job.evaluator if isinstance(job, spec.TensorFlowJob) else None
    grace = evaluator and values.seconds(evaluator.grace)
    return [submission(stack, resolved, template, shipped, evaluatorGrace=grace), *beside_a_run(stack, resolved)]


def submission(
    stack: ResolvedStack, resolved: ResolvedSpec, template: Object, shipped: Shipped, **more: object
) -> Object:
    job = resolved.spec
    assert isinstance(job, spec.Repeatable)
    body = present(
        **of_all_work(stack, resolved),
        template=template,
        queue=_queue(stack, job),
        schedule=job.schedule and job.schedule.model_dump(by_alias=True),
        **more,
    )
    body["files"] = shipped.encoded
    return Owner(stack, resolved).make(
        resources.API_VERSION, "Submission", job.name, annotations=annotations_of(resolved), spec=body
    )


def annotations_of(resolved: ResolvedSpec) -> dict[str, str]:
    assert isinstance(resolved.spec, spec.Work)
    annotations = protection(resolved.spec.protect)
    return annotations | {resources.STANDS_FOR: resolved.stands_for} if resolved.stands_for else annotations


def of_all_work(stack: ResolvedStack, resolved: ResolvedSpec) -> Object:
    """Return what every Submission says, whatever runs."""
    work = resolved.spec
    assert isinstance(work, spec.Work)
    after = {name: stack.specs[name].run_id for name in work.after}
    return present(runId=resolved.run_id, after=after, deadline=work.deadline and values.seconds(work.deadline))


def beside_a_run(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    job = resolved.spec
    assert isinstance(job, spec.Run)
    # The ports of TensorFlow and of Spark take any code from anyone who reaches them.
    own_pods = {
        "matchLabels": {resources.NAME: job.name},
        "matchExpressions": [{"key": resources.RUN_ID, "operator": "Exists"}],
    }
    fence = {"podSelector": own_pods, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": own_pods}]}]}
    return [
        Owner(stack, resolved).make("networking.k8s.io/v1", "NetworkPolicy", job.name, spec=fence),
        *(_tensorboard(stack, resolved, job) if job.tensorboard else ()),
    ]


def job_set(retries: int, deciding: list[str], roles: Sequence[Object]) -> Object:
    evicted = {"name": "evicted", "action": "RestartJobSetAndIgnoreMaxRestarts"}
    rules = [evicted | {"onJobFailureReasons": ["PodFailurePolicy"]}]
    return {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        # JobSet then deletes the other roles, such as servers, which never end.
        "successPolicy": {"operator": "All", "targetReplicatedJobs": deciding},
        "failurePolicy": {"maxRestarts": retries, "restartStrategy": "BlockingRecreate", "rules": rules},
        "replicatedJobs": roles,
    }


def replicated(name: str, count: int, pod: Object, **changes: object) -> Object:
    """Return a role whose first failure is the group's, unless the kubelet restarts its pods."""
    body: Object = {"completionMode": "Indexed", "completions": count, "parallelism": count, "backoffLimit": _NO_LIMIT}
    if pod["spec"]["restartPolicy"] == "Never":
        body |= {"backoffLimit": 0, "podFailurePolicy": {"rules": [{"action": "FailJob", "onPodConditions": _EVICTED}]}}
    return {"name": name, "replicas": 1, "template": {"spec": body | changes | {"template": pod}}}


def _queue(stack: ResolvedStack, job: spec.Work) -> Object | None:
    wanted = [(gpus, role) for role in job.roles if role.essential and (gpus := pods.gpus_of(stack, role))]
    asks = [{"resource": gpus.resource, "each": gpus.each, "pods": role.essential} for gpus, role in wanted]
    return present(pool=wanted[0][0].pool, asks=asks, priority=job.priority, team=job.team) if wanted else None


def _role(job: Group, role: Role, pod: Object) -> Object:
    """Only a worker among parameter servers can rejoin alone."""
    changes: Object = {}
    if role.name == "workers" and "parameterServers" in job.tasks:
        rule = {"action": "Ignore", "onPodConditions": _EVICTED}
        changes |= {"backoffLimit": job.retries, "podFailurePolicy": {"rules": [rule]}}
    if role.name == "workers" and getattr(job, "success", None) == "firstWorker" and "chief" not in job.tasks:
        changes["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
    return replicated(tasks.TYPES[role.name], role.replicas, pod, **changes)


def _tensorboard(stack: ResolvedStack, resolved: ResolvedSpec, job: spec.Run) -> list[Object]:
    """It shares the workers' image, and nothing of theirs that costs: no GPU, and no pool."""
    home, workers = str(job.home), job.roles[0]
    service = spec.Service.model_construct(
        image=workers.container.image,
        command=("python3", "-m", "tensorboard.main", f"--logdir={home}/runs/{job.name}", "--bind_all"),
        ports={"http": 6006},
        endpoints={"http": spec.Endpoint(title="TensorBoard")},
        volumes={home: job.mounts[home].model_copy(update={"read_only": True})},
        pod_patch={"spec": {"terminationGracePeriodSeconds": 1}},
    )
    # Without the job's code, an edit of that does not restart it.
    resolved = dataclasses.replace(resolved, code={})
    return servers.objects(stack, resolved, "tensorboard", Role(workers.path, service, service, 1))
