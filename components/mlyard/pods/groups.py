"""Render a job whose tasks all start together."""

from typing import ClassVar, Generic, Literal, TypeVar

from mlyard.api import Object, resources
from mlyard.model import Group, Role
from mlyard.pods import code, gpu_check, images, job_sets, tasks, templates
from mlyard.pods.metadata import compact
from mlyard.resolved import ResolvedSpec, ResolvedStack

G = TypeVar("G", bound=Group)

# What the launcher does, for a program that is not Python. It gives up on a name, since that peer may have ended.
_PREPARE = """\
mkdir -p "$MLYARD_RUN_DIR"
chmod 1777 "${MLYARD_RUN_DIR%/*/*}" "${MLYARD_RUN_DIR%/*}" 2>/dev/null
[ -n "$MLYARD_START" ] && command -v getent >/dev/null || exit 0
tries=600 IFS=,
for peer in $MLYARD_CHIEF_HOSTS $MLYARD_PS_HOSTS $MLYARD_WORKER_HOSTS; do
  until getent hosts "${peer%:*}" >/dev/null || [ $((tries -= 1)) -le 0 ]; do sleep 1; done
done
"""


class TaskGroup(Generic[G]):
    """Renders plain workers. A kind overrides the methods that its framework needs."""

    TASK_TYPES: ClassVar[dict[str, str]] = {"workers": "worker"}
    """What the JobSet and the program call each role."""

    def __init__(self, stack: ResolvedStack, resolved: ResolvedSpec[G]) -> None:
        self.stack, self.resolved, self.job = stack, resolved, resolved.spec
        self.size = sum(each.replicas for each in self.job.tasks.values())
        runtime = ["launch.py"] if any(map(self.is_launched, self.job.roles)) else []
        if any(map(self._gpu_check, self.job.roles)):
            runtime.append(gpu_check.FILE)
        self.shipped = job_sets.Shipped.of(resolved, *runtime)

    @classmethod
    def objects(cls, stack: ResolvedStack, resolved: ResolvedSpec[G]) -> list[Object]:
        return [cls(stack, resolved).submission(), *job_sets.network_policy_and_tensorboard(stack, resolved)]

    @classmethod
    def pod_templates(cls, stack: ResolvedStack, resolved: ResolvedSpec[G]) -> list[tuple[Role, Object]]:
        return [(role, cls(stack, resolved).pod(role)) for role in resolved.spec.roles]

    def submission(self) -> Object:
        workers = job_sets.replicated("worker", self.job.workers.replicas, self.pod(self.job.roles[0]))
        job_set = job_sets.job_set(self.job.retries, ["worker"], [workers])
        return job_sets.submission(self.stack, self.resolved, job_set, self.shipped)

    def pod(self, role: Role[G], *additions: Object) -> Object:
        role, common = tasks.in_a_run(self.stack, self.resolved, role, self.shipped.keys)
        env, [given], home = self._variables(role), common["spec"]["containers"], self.job.home
        main = compact(
            name=resources.MAIN_CONTAINER,
            command=[templates.argument(each) for each in self.command(role)],
            workingDir=f"{tasks.FILES}/program" if self.resolved.files else None,
            env=[each for each in env if each["name"] not in role.container.env],
        )
        pod: Object = {"containers": [main]}
        if not self.is_launched(role) and (home or self.start(role)):
            mounts, _ = templates.storage(self.stack, role.container, shared_memory=False)
            mounts += given.get("volumeMounts", [])
            prepare = {
                "name": "prepare",
                "image": images.of_role(self.stack, self.resolved, role),
                "command": ["sh", "-c", templates.argument(_PREPARE)],
                "env": [*given["env"], *env, templates.variable("NVIDIA_VISIBLE_DEVICES", "void")],
                "volumeMounts": [each for each in mounts if each["mountPath"] == (home or tasks.SCRATCH)],
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }
            pod["initContainers"] = [prepare]
        return templates.of_role(self.stack, self.resolved, role, common, {"spec": pod}, *additions)

    def is_launched(self, role: Role[G]) -> bool:
        """Say whether the role starts through mlyard's launcher, which needs Python."""
        return bool(role.container.module) or self._entry(role).endswith(".py")

    def command(self, role: Role[G]) -> list[str]:
        if self.is_launched(role):
            return ["python3", f"{tasks.FILES}/launch.py", *self.launcher_arguments(role)]
        return [self._entry(role)] if role.container.program else list(role.container.command or ())

    def launcher_arguments(self, role: Role[G]) -> list[str]:
        return ["-m", role.container.module] if role.container.module else [self._entry(role)]

    def start(self, role: Role[G]) -> Literal["named", "together"] | None:
        """Return what a task waits for before it starts: nothing, its peers' names, or their launchers too."""
        return None

    def plain_variables(self, role: Role[G]) -> dict[str, str]:
        workers, task_type = str(self.job.workers.replicas), self.TASK_TYPES[role.name]
        variables = compact(MLYARD_WORKERS=workers, MLYARD_ROLE=task_type, MLYARD_START=self.start(role))
        if self.job.home and self.is_launched(role):
            # It lies outside the run's folder, which some programs expect to find empty.
            variables[resources.OWNER_FILE] = f"{self.job.home}/runs/.owners/{self.resolved.run_name}-{task_type}"
        return variables | self._gpu_check(role)

    def derived_variables(self, role: Role[G]) -> dict[str, str]:
        """Return the variables in which Kubernetes is to fill in `$(MLYARD_INDEX)` or the tasks' addresses."""
        return {}

    def _gpu_check(self, role: Role[G]) -> dict[str, str]:
        return gpu_check.variables(self.stack, role) if self.is_launched(role) else {}

    def _entry(self, role: Role[G]) -> str:
        program = role.container.program or ""
        return program if program[:1] in ("", "/") else f"./{code.entry(self.resolved, role, program)}"

    def _variables(self, role: Role[G]) -> list[Object]:
        # Addresses come from the run's ConfigMap, so that neither a Submission nor a pod grows with the job.
        sourced = {"MLYARD_INDEX": {"fieldRef": {"fieldPath": f"metadata.annotations['{resources.TASK_INDEX}']"}}}
        for name in (resources.CLUSTER, *resources.HOSTS.values()):
            sourced[name] = {"configMapKeyRef": {"name": self.resolved.run_name, "key": name}}
        return [
            *(templates.variable(name, value) for name, value in self.plain_variables(role).items()),
            *({"name": name, "valueFrom": source} for name, source in sourced.items()),
            *({"name": name, "value": value} for name, value in self.derived_variables(role).items()),
        ]
