"""Define the fields of a TensorFlowJob."""

from typing import Annotated, ClassVar, Literal, Self

import pydantic

from mlyard.model import Group, values
from mlyard.model.runs import MOST_TASKS, TaskEnv, Tasks


def _only_one(replicas: int) -> int:
    if replicas != 1:
        raise ValueError(f"TensorFlow allows one chief and one evaluator, not {replicas}; write 1, or remove the role")
    return replicas


class Chief(Tasks):
    replicas: Annotated[int, pydantic.AfterValidator(_only_one)] = 1


class Evaluator(Chief):
    grace: values.Duration = "10m"
    """How long it may go on once training is done."""


class TensorFlowJob(Group):
    """A program that runs once on a TensorFlow cluster, each task with its `TF_CONFIG`."""

    NEEDS_A_PROGRAM: ClassVar[bool] = True

    kind: Literal["TensorFlowJob"] = "TensorFlowJob"
    env: TaskEnv = pydantic.Field(default={})
    """Variables: text, `{secret: NAME}` or `{expand: TEXT}`."""
    chief: Chief | None = None
    """Its end is the job's. Where mlyard runs the servers, there is always one."""
    parameter_servers: Tasks | None = None
    """Leave out for all-reduce."""
    evaluator: Evaluator | None = None
    """Reads checkpoints beside the cluster. Its failures never stop training."""
    servers: Literal["mlyard", "program"] | None = None
    """What workers and parameter servers run. Defaults to mlyard's servers, unless `args` has `$(MLYARD_ROLE)`."""
    success: Literal["allWorkers", "firstWorker"] = "allWorkers"
    """Without a chief, whose end is the job's."""

    @pydantic.field_validator("parameter_servers")
    @classmethod
    def _not_too_many(cls, servers: Tasks | None, info: pydantic.ValidationInfo) -> Tasks | None:
        if servers and "workers" in info.data and servers.replicas + info.data["workers"].replicas > MOST_TASKS:
            raise ValueError(f"with the workers, that is over {MOST_TASKS} tasks; ask for fewer")
        return servers

    @pydantic.field_validator("servers")
    @classmethod
    def _has_servers(cls, servers: str | None, info: pydantic.ValidationInfo) -> str | None:
        if servers and info.data.get("parameter_servers", True) is None:
            raise ValueError("the job has no parameterServers; add them, or remove this")
        return servers

    @property
    def mlyard_serves(self) -> bool:
        """Whether only the chief runs the program. One that is told its role starts servers itself."""
        if self.servers or not self.parameter_servers:
            return self.servers == "mlyard"
        starts = [self.as_run_by(each) for each in (self.workers, self.parameter_servers)]
        own = (self.program, self.module, self.args)
        is_shared = all((each.program, each.module, each.args) == own for each in starts)
        is_told_its_role = any("$(MLYARD_ROLE)" in each for each in self.args)
        return bool(self.program or self.module) and is_shared and not is_told_its_role

    def without_spelled_defaults(self) -> Self:
        return super().without_spelled_defaults()._cleared_if_same("servers", lambda job: job.mlyard_serves)

    @property
    def tasks(self) -> dict[str, Tasks]:
        chief = self.chief or (Chief() if self.mlyard_serves else None)
        others = {"parameterServers": self.parameter_servers, "chief": chief, "evaluator": self.evaluator}
        return super().tasks | {field: each for field, each in others.items() if each}
