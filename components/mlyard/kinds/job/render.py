"""Render a Job's workers, with what `torch.distributed` needs if the job asks for that."""

from typing import Literal

from mlyard.api import resources
from mlyard.kinds.job.spec import Job
from mlyard.model import Role
from mlyard.pods import variables
from mlyard.pods.groups import TaskGroup
from mlyard.resolved import ResolvedSpec

TORCH_PORT = "29500"
_FOR_TORCH = {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK", "LOCAL_RANK"}
_FOR_TORCHRUN = {"PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE"}


def variable_names(resolved: ResolvedSpec[Job], role: Role) -> set[str]:
    names = variables.of_a_task(resolved.spec, role)
    return names | _FOR_TORCH | _FOR_TORCHRUN if resolved.spec.framework == "pytorch" else names


class Workers(TaskGroup[Job]):
    def launcher_arguments(self, role: Role[Job]) -> list[str]:
        if self.job.framework == "pytorch" and role.resources.gpus > 1:
            return ["-m", "torch.distributed.run", *super().launcher_arguments(role)]
        return super().launcher_arguments(role)

    def start(self, role: Role[Job]) -> Literal["named", "together"] | None:
        if self.job.framework == "pytorch" and self.size > 1:
            return "together" if self.is_launched(role) else "named"
        return None

    def derived_variables(self, role: Role[Job]) -> dict[str, str]:
        if self.job.framework != "pytorch":
            return {}
        first = {"MASTER_ADDR": resources.host(self.resolved.run_name, "worker", 0), "MASTER_PORT": TORCH_PORT}
        ranks = {"WORLD_SIZE": str(role.replicas), "RANK": "$(MLYARD_INDEX)", "LOCAL_RANK": "0"}
        # torchrun reads its options from variables that start with PET_.
        options = first | {"NNODES": str(role.replicas), "NODE_RANK": "$(MLYARD_INDEX)"}
        options["NPROC_PER_NODE"] = str(max(role.resources.gpus, 1))
        return first | ranks | {f"PET_{name}": value for name, value in options.items()}
