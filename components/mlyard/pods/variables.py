"""Name the variables that pods get, for checks: those run on stacks that may be too broken to render."""

from mlyard.api import resources
from mlyard.model import Role, Run, Work


def of_any_pod(role: Role) -> set[str]:
    return {"TF_FORCE_GPU_ALLOW_GROWTH"} if role.resources.gpus else set()


def of_a_run(work: Work) -> set[str]:
    names = {"MLYARD_RUN_ID", resources.RESULT_FILE}
    if isinstance(work, Run):
        names |= {"MLYARD_RUN_DIR", "MLYARD_WORKERS"}
    for earlier in work.after:
        names |= {"MLYARD_AFTER_DIR", f"MLYARD_AFTER_DIR_{earlier.replace('-', '_').upper()}"}
    return names


def of_a_task(work: Work, role: Role) -> set[str]:
    """Return those of a job whose tasks all start together."""
    own = {"MLYARD_ROLE", "MLYARD_INDEX", "MLYARD_START", resources.CLUSTER, *resources.HOSTS.values()}
    own |= {resources.OWNER_FILE, "MLYARD_CHECK_GPUS"}
    return own | of_a_run(work) | of_any_pod(role)
