"""Render a SparkJob as a job of one pod. That driver gets its executors' template, and the right to make them."""

import json
import posixpath

from mlyard.api import Object, resources
from mlyard.kinds.spark_job import spark_conf
from mlyard.kinds.spark_job.spec import Driver, SparkJob
from mlyard.model import Role
from mlyard.model.code import is_shipped
from mlyard.pods import code, gpu_check, images, job_sets, tasks, templates, variables
from mlyard.pods.metadata import Owner, compact, role_binding
from mlyard.resolved import ResolvedSpec, ResolvedStack

_SCRIPT = f"{tasks.FILES}/spark.sh"
_WORK = code.WORK
_MODULE_RUNNER = "mlyard_module.py"
_RBAC = "rbac.authorization.k8s.io"
_UI = {resources.ENDPOINTS: json.dumps({"ui": {"title": "Spark UI", "default": True}})}
_DEFAULTS = {
    "spark.jars.ivy": f"{_WORK}/.ivy",
    # With these, the driver needs rights to nothing but pods.
    "spark.kubernetes.executor.disableConfigMap": "true",
    "spark.kubernetes.driver.service.deleteOnTermination": "false",
}
_NO_CLAIMS = {f"spark.kubernetes.driver.{verb}PersistentVolumeClaim": "false" for verb in ("own", "reuse")}
# Spark looks for a barrier's slots only every 15 s, and gives up before a new node can have pulled a large image.
_FOR_BARRIERS = {
    "spark.scheduler.barrier.maxConcurrentTasksCheck.interval": "2s",
    "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures": "900",
}


def objects(stack: ResolvedStack, resolved: ResolvedSpec[SparkJob]) -> list[Object]:
    job, owner, shipped = resolved.spec, Owner(stack, resolved), _shipped(resolved)
    executor, driver = (each for _, each in pod_templates(stack, resolved))
    fewest, most = job.executors.replicas, job.executors.max_replicas
    counts = compact(least=fewest, most=most, queued=most)
    gang = [templates.shape("executor", max(fewest, 1), executor) | counts, templates.shape("driver", 1, driver)]
    job_set = job_sets.job_set(job.retries, ["driver"], [job_sets.replicated("driver", 1, driver)])
    labels, selector = {resources.SERVICE: "driver"}, {resources.NAME: job.name, resources.TASK_ROLE: "driver"}
    ui = {"selector": selector, "ports": [{"name": "ui", "port": _ui_port(job)}]}
    return [
        job_sets.submission(stack, resolved, job_set, shipped, gang=gang),
        *_rights(stack, owner, job),
        owner.make("v1", "Service", f"{job.name}-driver", labels=labels, annotations=_UI, spec=ui),
        *job_sets.network_policy_and_tensorboard(stack, resolved),
    ]


def pod_templates(stack: ResolvedStack, resolved: ResolvedSpec[SparkJob]) -> list[tuple[Role, Object]]:
    job = resolved.spec
    executors, driver = job.roles
    on_gpus = bool(templates.gpus_of(stack, executors))
    gpus = templates.variable("MLYARD_GPUS", str(job.executors.gpus))
    main = {"command": ["bash", _SCRIPT], "args": None, "env": [gpus]}
    # Executors have the job's cloud identity, and no token for the API.
    labels = {resources.TASK_ROLE: "executor"}
    more = {"metadata": {"labels": labels}, "spec": {"automountServiceAccountToken": False, "containers": [main]}}
    executor = _pod(stack, resolved, executors, more)
    fields = {"MLYARD_POD_IP": "status.podIP", "MLYARD_POD_NAME": "metadata.name"}
    env = [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()]
    env.append(templates.variable("MLYARD_EXECUTOR_POD", json.dumps({"apiVersion": "v1", "kind": "Pod", **executor})))
    conf = _conf(stack, job, images.of_role(stack, resolved, executors), on_gpus=on_gpus)
    options = [f"--conf={key}={value}" for key, value in sorted(conf.items())] + _application(resolved, job)
    main = {"command": ["bash", _SCRIPT, "driver", *map(templates.argument, options)], "env": env}
    pod = {"serviceAccountName": _account(stack, job), "automountServiceAccountToken": True, "containers": [main]}
    return [(executors, executor), (driver, _pod(stack, resolved, driver, {"spec": pod}))]


def variable_names(resolved: ResolvedSpec[SparkJob], role: Role) -> set[str]:
    """Name those of both roles, since the fields that they share are written once."""
    own = {"MLYARD_GPUS", "MLYARD_MODULE", "MLYARD_MODULES", "MLYARD_POD_IP", "MLYARD_POD_NAME", "MLYARD_EXECUTOR_POD"}
    own.add("MLYARD_CHECK_GPUS")
    return own | variables.of_a_run(resolved.spec) | variables.of_any_pod(role)


def _shipped(resolved: ResolvedSpec[SparkJob]) -> job_sets.Shipped:
    helpers = ["mlyard_spark.py", "mlyard_daemon.py", gpu_check.FILE] if resolved.spec.is_python else []
    if resolved.spec.module:
        helpers.append(_MODULE_RUNNER)
    return job_sets.Shipped.of(resolved, "spark.sh", *helpers)


def _pod(stack: ResolvedStack, resolved: ResolvedSpec[SparkJob], role: Role[SparkJob], more: Object) -> Object:
    job, process = role.container, role.resources
    assert isinstance(process, Driver)
    memory = f"{job.pod_memory(process)}Mi"
    cpu = process.cpu or str(job.cores if role.name == "executors" else 1)
    modules = posixpath.dirname(_located(resolved, job.program or "")) if is_shipped(job.program or "") else ""
    plain = {
        "MLYARD_WORKERS": str(job.barrier or job.executors.replicas * job.slots),
        "MLYARD_MODULES": f"{posixpath.join(_WORK, modules).rstrip('/')}:{tasks.FILES}",
    }
    plain |= gpu_check.variables(stack, role)
    if job.module:
        plain["MLYARD_MODULE"] = job.module
    main = {
        "name": resources.MAIN_CONTAINER,
        "workingDir": _WORK,
        "env": [templates.variable(name, value) for name, value in plain.items()],
        "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": None, "memory": memory}},
        "volumeMounts": [{"name": "mlyard-work", "mountPath": _WORK}],
    }
    common = {"spec": {"containers": [main], "volumes": [{"name": "mlyard-work", "emptyDir": {}}]}}
    more["spec"]["containers"][0]["name"] = resources.MAIN_CONTAINER
    role, additions = tasks.in_a_run(stack, resolved, role, _shipped(resolved).keys)
    return templates.of_role(stack, resolved, role, additions, common, more)


def _conf(stack: ResolvedStack, job: SparkJob, image: str, *, on_gpus: bool) -> dict[str, str]:
    conf = {"spark.app.name": job.name} | _DEFAULTS | _FOR_BARRIERS | ({} if _makes_claims(job) else _NO_CLAIMS)
    # Ended executors stay for the sake of their logs, unless they come and go all the time.
    conf["spark.kubernetes.executor.deleteOnTermination"] = str(bool(job.executors.max_replicas)).lower()
    if on_gpus and job.is_python:
        conf["spark.python.daemon.module"] = "mlyard_daemon"
        # CUDA reads its variable once, so a process cannot go on to a task that has another GPU.
        conf["spark.python.worker.reuse"] = str(job.executors.gpus <= max(job.executors.gpus_per_task, 1)).lower()
    conf |= job.conf | {key: each.value for key, each in spark_conf.derived(job).items() if each.value is not None}
    if on_gpus:
        conf["spark.executor.resource.gpu.vendor"] = resources.GPU_RESOURCE.partition("/")[0]
        conf["spark.executor.resource.gpu.discoveryScript"] = _SCRIPT
    else:
        conf = {key: value for key, value in conf.items() if ".resource.gpu." not in key}
    # Without its type, Spark in client mode would leave `pyspark.memory` out of the pod's.
    conf["spark.kubernetes.resource.type"] = "python" if job.is_python else "java"
    return conf | {"spark.kubernetes.namespace": stack.namespace, "spark.kubernetes.container.image": image}


def _application(resolved: ResolvedSpec[SparkJob], job: SparkJob) -> list[str]:
    def listed(paths: tuple[str, ...]) -> str:
        folder = _WORK if job.code else f"{tasks.FILES}/program"
        return ",".join(f"{folder}/{each}" if is_shipped(each) else each for each in paths)

    options = compact(**{"class": job.main_class, "jars": listed(job.jars) or None})
    options |= compact(**{"py-files": listed(job.py_files) or None})
    if job.module:
        application = f"{tasks.FILES}/{_MODULE_RUNNER}"
    else:
        application = _located(resolved, job.program) if job.program else listed((str(job.jar),))
    return [*(f"--{name}={value}" for name, value in options.items()), application]


def _located(resolved: ResolvedSpec[SparkJob], program: str) -> str:
    return code.entry(resolved, resolved.spec.roles[-1], program) or program


def _ui_port(job: SparkJob) -> int:
    written = job.conf.get("spark.ui.port", "")
    return int(written) if written.isdecimal() and 0 < int(written) < 2**16 else 4040


def _makes_claims(job: SparkJob) -> bool:
    return "OnDemand" in job.conf.values()


def _account(stack: ResolvedStack, job: SparkJob) -> str:
    """Name the driver's ServiceAccount. The driver reads the data too, so it shares the executors' identity."""
    given = job.service_account
    return (stack.settings.service_accounts[given].existing or given) if given else f"mlyard-spark-{job.name}"


def _rights(stack: ResolvedStack, owner: Owner, job: SparkJob) -> list[Object]:
    name, verbs = f"mlyard-spark-{job.name}", ["get", "list", "watch", "create", "patch", "delete", "deletecollection"]
    kinds = ["pods", "persistentvolumeclaims"] if _makes_claims(job) else ["pods"]
    binding = role_binding("Role", name, _account(stack, job), stack.namespace)
    return [
        *([] if job.service_account else [owner.make("v1", "ServiceAccount", name)]),
        owner.make(f"{_RBAC}/v1", "Role", name, rules=[{"apiGroups": [""], "resources": kinds, "verbs": verbs}]),
        owner.make(f"{_RBAC}/v1", "RoleBinding", name, **binding),
    ]
