"""Trim old Runs, and old submitted jobs."""

from collections.abc import Iterable

from mlyard.api import Object, resources, runs
from mlyard.api.runs import Run
from mlyard.controller.decisions import actions
from mlyard.controller.decisions.actions import Action, Delete
from mlyard.controller.decisions.observed import Job

RUNS_KEPT = 20
SUBMITTED_JOBS_KEPT = 50


def trim(job: Job, run: Run) -> list[Action]:
    """Trim the run if it is old. The last of each declared ID keeps its record, or a revert would run it again."""
    is_old = sum(each.spec.number > run.spec.number for each in job.runs) >= RUNS_KEPT
    if not is_old or job.is_current(run) or run.spec.run_id in job.awaited:
        return []
    last = runs.newest(job.runs, run.spec.declared)
    if last and last.name != run.name:
        return [Delete(run.reference())]
    if run.status.trimmed:
        return []
    names, namespace = (run.name, resources.logs_name(run.name)), run.metadata.namespace
    files: list[Action] = [
        Delete({"kind": "ConfigMap", "metadata": {"name": n, "namespace": namespace}}) for n in names
    ]
    return files + actions.set_status(run, run.with_status(trimmed=True))


def surplus(submitted_runs: Iterable[Object]) -> list[str]:
    """Return the names of a namespace's submitted jobs that ended before the last few."""
    ended = [run for run in submitted_runs if "endedAt" in run.get("status", {})]
    ended.sort(key=lambda run: run["status"]["endedAt"])
    return [run["spec"]["submission"] for run in ended[:-SUBMITTED_JOBS_KEPT]]


def is_to_be_removed(job: Job) -> bool:
    """Say whether to delete a submitted job. Its Submission owns its Run, and so everything else."""
    is_needed = (run.is_going or run.is_to_be_retried or run.status.to_notify for run in job.runs)
    return job.is_surplus and not any(is_needed)
