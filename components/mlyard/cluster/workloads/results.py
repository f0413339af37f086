"""Read an experiment's results as plain data, for the table, the report and `adopt`."""

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import runs, trials
from mlyard.errors import MlyardError
from mlyard.problems import suggestion
from mlyard.resolved import Stack
from mlyard.tuning import goals


def read(api: Api, stack: Stack, name: str, run_id: str | None = None) -> Object:
    """Read the experiment's current run, or its last if it is no longer in Git."""
    run = runs.find(api, stack, name, run_id)
    experiment = run and api.get("Experiment", run["metadata"]["name"], stack.namespace)
    if not (run and experiment):
        started = api.list("Experiment", stack.namespace, metadata_only=True)
        known = {resources.labels_of(each)[resources.NAME] for each in started}
        fix = suggestion(name, known - {name}, "see `mlyard status`")
        raise MlyardError(f"No experiment named {name!r} has started on {stack.name}; {fix}")
    plan, status, its_trials = experiment["spec"]["plan"], experiment.get("status", {}), trials.of(api, experiment)
    goal = goals.of_plan(plan)
    ranking = goal.ranking(trials.observations(its_trials))

    def standing(point: goals.Point | None) -> Object | None:
        found = (each for each in ranking if each.point == point)
        each = next(found, None)
        return each and {"parameters": each.point, "value": each.value, "measurements": each.measurements}

    return {
        "name": name,
        "runId": run["spec"]["runId"],
        "state": str(runs.phase(run)),
        "message": runs.reason(run),
        "mostTrials": plan["trials"] + 2 * plan["confirm"],
        "target": plan.get("target"),
        "objective": plan["objective"],
        "constraints": [each | {"bound": float(each["bound"])} for each in plan.get("constraints", ())],
        "parameters": [each["path"] for each in plan["parameters"]],
        "currency": plan["prices"]["currency"],
        "simulated": any("queue" in each for each in plan["servers"]) and stack.settings.cluster.gpus == "simulated",
        "baseline": standing(plan.get("baseline")),
        "winner": standing(status["best"]["parameters"]) if status.get("phase") == Phase.SUCCEEDED else None,
        "trials": [_trial(each, goal) for each in its_trials],
    }


def _trial(trial: Object, goal: goals.Goal) -> Object:
    status = trial.get("status", {})
    return {key: trial["spec"][key] for key in ("number", "purpose", "parameters")} | {
        "state": str(resources.phase_of(trial)),
        "metrics": status.get("metrics", {}),
        "feasible": goal.is_met(status.get("metrics")),
        "notes": [*filter(None, [status.get("message")]), *status.get("notes", ())],
        "output": status.get("output", ""),
        "startedAt": status.get("startedAt"),
        "endedAt": status.get("endedAt"),
    }
