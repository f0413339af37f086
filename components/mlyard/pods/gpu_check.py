"""Decide whether a task checks its GPUs before it starts. `runtime/mlyard_gpus.py` does the check."""

from mlyard.model import Role, Run, patches
from mlyard.pods import templates
from mlyard.resolved import ResolvedStack

FILE = "mlyard_gpus.py"


def variables(stack: ResolvedStack, role: Role) -> dict[str, str]:
    """Return the variable with the number of GPUs that the task must see, or none if it is not checked."""
    job, gpus = role.container, templates.gpus_of(stack, role)
    assert isinstance(job, Run)
    if not (gpus and job.check_gpus and stack.settings.cluster.gpus == "nvidia"):
        return {}
    # The pod cannot tell this for itself: with CDI, the variable is `void` beside GPUs that work.
    if "NVIDIA_VISIBLE_DEVICES" in job.env or "NVIDIA_VISIBLE_DEVICES" in patches.variables(job):
        return {}
    place = stack.pools_for(role)[0].placement(role.resources)
    # Several time slices may be of one card, and a process sees only one MIG slice.
    return {"MLYARD_CHECK_GPUS": "1" if place.is_time_sliced or place.is_mig else str(gpus.each)}
