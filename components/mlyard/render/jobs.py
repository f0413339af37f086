"""A job is an inert Submission. The controller makes a Run and a JobSet from it, once for each run ID."""

import base64
import functools
import importlib.resources

from mlyard import spec
from mlyard.render import apps, pods, tasks
from mlyard.render.metadata import Owner, present, protection
from mlyard.repo import ResolvedSpec, ResolvedStack
from mlyard.spec import resources, values
from mlyard.spec.kinds import Role
from mlyard.spec.resources import Object

_EVICTED = [{"type": "DisruptionTarget", "status": "True"}]
_NO_LIMIT = 2**31 - 1


def objects(stack: ResolvedStack, resolved: ResolvedSpec) -> list[Object]:
    job = resolved.spec
    assert isinstance(job, spec.Run)
    owner, roles = Owner(stack, resolved), job.roles
    files = {f"program/{name}": content for name, content in resolved.files.items()}
    if any(tasks.is_launched(resolved, role) for role in roles):
        files = {"launch.py": _launcher()} | files
    # A ConfigMap's keys cannot hold folders, so files are numbered, and the pod's volume gives them their paths.
    keys = {path: f"file-{number}" for number, path in enumerate(files)}
    evaluator = job.evaluator if isinstance(job, spec.TensorFlowJob) else None
    body = present(
        **of_all_work(stack, resolved),
        template=_job_set(job, [_role(job, role, tasks.template(stack, resolved, role, keys)) for role in roles]),
        queue=_queue(stack, job),
        schedule=job.schedule and job.schedule.model_dump(by_alias=True),
        evaluatorGrace=evaluator and values.seconds(evaluator.grace),
    )
    body["files"] = {keys[path]: base64.b64encode(content).decode() for path, content in files.items()}
    # TensorFlow's ports take any graph from anyone who reaches them.
    own_pods = {
        "matchLabels": {resources.NAME: job.name},
        "matchExpressions": [{"key": resources.RUN_ID, "operator": "Exists"}],
    }
    fence = {"podSelector": own_pods, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": own_pods}]}]}
    return [
        owner.make(resources.API_VERSION, "Submission", job.name, annotations=protection(job.protect), spec=body),
        owner.make("networking.k8s.io/v1", "NetworkPolicy", job.name, spec=fence),
        *(_tensorboard(stack, resolved, job) if job.tensorboard else ()),
    ]


def of_all_work(stack: ResolvedStack, resolved: ResolvedSpec) -> Object:
    """Return what every Submission says, whatever runs."""
    work = resolved.spec
    assert isinstance(work, spec.Work)
    after = {name: stack.specs[name].run_id for name in work.after}
    return present(runId=resolved.run_id, after=after, deadline=work.deadline and values.seconds(work.deadline))


@functools.cache
def _launcher() -> bytes:
    return importlib.resources.files("mlyard.runtime").joinpath("launch.py").read_bytes()


def _queue(stack: ResolvedStack, job: spec.Run) -> Object | None:
    wanted = [(gpus, role) for role in job.roles if (gpus := pods.gpus_of(stack, role))]
    asks = [{"resource": gpus.resource, "each": gpus.each, "pods": role.replicas} for gpus, role in wanted]
    return present(pool=wanted[0][0].pool, asks=asks, priority=job.priority, team=job.team) if wanted else None


def _role(job: spec.Run, role: Role, pod: Object) -> Object:
    """Only a worker among parameter servers can rejoin alone. Any other task's failure is the group's."""
    body: Object = {"completionMode": "Indexed", "completions": role.replicas, "parallelism": role.replicas}
    if role.name == "evaluator":
        body["backoffLimit"] = _NO_LIMIT
    else:
        rejoins = role.name == "workers" and "parameterServers" in job.tasks
        rule = {"action": "Ignore" if rejoins else "FailJob", "onPodConditions": _EVICTED}
        body |= {"backoffLimit": job.retries * rejoins, "podFailurePolicy": {"rules": [rule]}}
    if role.name == "workers" and getattr(job, "success", None) == "firstWorker" and "chief" not in job.tasks:
        body["successPolicy"] = {"rules": [{"succeededIndexes": "0"}]}
    return {"name": tasks.TYPES[role.name], "replicas": 1, "template": {"spec": body | {"template": pod}}}


def _job_set(job: spec.Run, roles: list[Object]) -> Object:
    rules: list[Object] = [
        {"name": "evicted", "action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["PodFailurePolicy"]}
    ]
    if "parameterServers" in job.tasks:
        rules.append({"name": "noRetryLeft", "action": "FailJobSet", "targetReplicatedJobs": ["worker"]})
    deciding = ["chief" if "chief" in job.tasks else "worker"] + ["evaluator"] * ("evaluator" in job.tasks)
    return {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        # JobSet then deletes the other roles, such as servers, which never end.
        "successPolicy": {"operator": "All", "targetReplicatedJobs": deciding},
        "failurePolicy": {"maxRestarts": job.retries, "restartStrategy": "BlockingRecreate", "rules": rules},
        "replicatedJobs": roles,
    }


def _tensorboard(stack: ResolvedStack, resolved: ResolvedSpec, job: spec.Run) -> list[Object]:
    """It shares the workers' image, and nothing of theirs that costs: no GPU, and no pool."""
    home, workers = str(job.home), job.roles[0]
    service = spec.Service.model_construct(
        image=workers.container.image,
        command=("python3", "-m", "tensorboard.main", f"--logdir={home}/runs/{job.name}", "--bind_all"),
        ports={"http": 6006},
        volumes={home: job.mounts[home].model_copy(update={"read_only": True})},
        pod_patch={"spec": {"terminationGracePeriodSeconds": 1}},
    )
    return apps.server(stack, resolved, "tensorboard", Role(workers.path, service, service, 1))
