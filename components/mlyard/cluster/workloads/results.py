"""Read an experiment's results as plain data, for the table, the report and `adopt`."""

from mlyard.api import Object, Phase, resources
from mlyard.api.experiments import Experiment, Trial
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import runs, trials
from mlyard.errors import MlyardError
from mlyard.problems import suggestion
from mlyard.resolved import Stack
from mlyard.tuning import goals


def read(api: Api, stack: Stack, name: str, run_id: str | None = None) -> Object:
    """Read the experiment's current run, or its last if it is no longer in Git."""
    run = runs.find(api, stack, name, run_id)
    stored = api.get("Experiment", run.name, stack.namespace) if run else None
    if not (run and stored):
        started = api.list("Experiment", stack.namespace, metadata_only=True)
        known = {resources.labels_of(each)[resources.NAME] for each in started}
        fix = suggestion(name, known - {name}, "see `mlyard status`")
        raise MlyardError(f"No experiment named {name!r} has started on {stack.name}; {fix}")
    experiment = Experiment.parse(stored)
    plan, status, its_trials = experiment.spec.plan, experiment.status, trials.of(api, experiment)
    goal = trials.goal_of(plan)
    ranking = goal.ranking(trials.observations(its_trials))

    def standing(point: goals.Point | None) -> Object | None:
        found = (each for each in ranking if each.point == point)
        each = next(found, None)
        return each and {"parameters": each.point, "value": each.value, "measurements": each.measurements}

    return {
        "name": name,
        "runId": run.spec.run_id,
        "state": str(runs.phase(run)),
        "message": runs.explanation(run),
        "mostTrials": plan.trials + 2 * plan.confirm,
        "target": plan.target,
        "objective": plan.objective.dump(),
        "constraints": [each.dump() | {"bound": float(each.bound)} for each in plan.constraints],
        "parameters": [each.path for each in plan.parameters],
        "currency": plan.prices.currency,
        "simulated": any(each.queue for each in plan.servers) and stack.settings.cluster.gpus == "simulated",
        "baseline": standing(plan.baseline),
        "winner": standing(status.best.parameters) if status.best and status.phase is Phase.SUCCEEDED else None,
        "trials": [_trial(each, goal) for each in its_trials],
    }


def _trial(trial: Trial, goal: goals.Goal) -> Object:
    status, times = trial.status, trial.status.dump()
    return trial.spec.model_dump(include={"number", "purpose", "parameters"}) | {
        "state": str(trial.phase),
        "metrics": status.metrics or {},
        "feasible": goal.is_met(status.metrics),
        "notes": [*filter(None, [status.message, status.problem]), *status.notes],
        "output": status.output,
        "startedAt": times.get("startedAt"),
        "endedAt": times.get("endedAt"),
    }
