"""Choose an Experiment's next trial, and its winner.

Trials are numbered, and each is chosen from the results so far alone. So a controller that is killed anywhere makes the
same next trial again, and none twice.
"""

import math
import zlib

from mlyard.api import Object, Phase, resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import trials as results
from mlyard.controller import records, trials
from mlyard.tuning import goals

_STOPPED = "Stopped"


def is_unsettled(experiment: Object) -> bool:
    status = experiment.get("status", {})
    return not status.get("conditions") and (experiment["spec"]["active"] or status.get("phase") != _STOPPED)


def reconcile(api: Api, namespace: str, name: str) -> float:
    """Make one pass. Return the seconds after which another is needed even if nothing changes."""
    if (experiment := api.get("Experiment", name, namespace)) is None:
        return math.inf
    labels = resources.run_labels(experiment)
    its_trials = results.of(api, experiment)
    found = {kind: api.list(kind, namespace, labels) for kind in ("JobSet", "Workload")}
    every_pod = api.list("Pod", namespace, {resources.KIND: resources.labels_of(experiment)[resources.KIND]})
    waits = [math.inf]
    for trial in its_trials:
        own = trial["metadata"]["name"]
        parts: Object = {
            kind: next((o for o in each if o["metadata"]["name"] == own), None) for kind, each in found.items()
        }
        parts["Pod"] = [pod for pod in every_pod if resources.labels_of(pod).get(resources.TRIAL) == own]
        waits.append(trials.advance(api, experiment, trial, parts, every_pod))
    if not experiment.get("status", {}).get("conditions"):
        _choose_next_step(api, experiment, its_trials)
    return min(waits)


def _choose_next_step(api: Api, experiment: Object, its_trials: list[Object]) -> None:
    plan = experiment["spec"]["plan"]
    goal, going = goals.of_plan(plan), [each for each in its_trials if not resources.phase_of(each).ended]
    failures = [each["status"]["message"] for each in its_trials if resources.phase_of(each) is Phase.FAILED]
    ranking = goal.ranking(results.observations(its_trials))
    all_failed = len(failures) + len(going) == len(its_trials)
    # Every trial has the same images.
    is_hopeless = all_failed and any(trials.BAD_IMAGE in each for each in failures)
    is_active = experiment["spec"]["active"]
    may_start_one = is_active and not is_hopeless and len(going) < plan["parallel"]
    due = _next(api, experiment, its_trials, going) if may_start_one else None
    status: Object = {"phase": str(Phase.RUNNING) if is_active else _STOPPED, "objective": goal.metric}
    status["trials"] = len(its_trials) - len(going)
    if due:
        _create(api, experiment, len(its_trials) + 1, *due)
    elif is_active and not going:
        ranking = [each for each in ranking if each.measurements > 1] or ranking
        reason = f"every trial failed, the first with {failures[0]}" if all_failed else "no trial met the constraints"
        status |= {"phase": str(Phase.SUCCEEDED if ranking else Phase.FAILED), "message": "" if ranking else reason}
        ended = {"type": "Completed" if ranking else "Failed", "status": "True", "lastTransitionTime": records.stamp()}
        status["conditions"] = [ended]
    best = ranking[0] if ranking else None
    records.update(api, experiment, **status, best=best and {"parameters": best.point, "value": f"{best.value:.6g}"})


def _next(
    api: Api, experiment: Object, its_trials: list[Object], going: list[Object]
) -> tuple[str, goals.Point] | None:
    plan, purposes = experiment["spec"]["plan"], [each["spec"]["purpose"] for each in its_trials]
    goal, done = goals.of_plan(plan), results.observations(its_trials)
    pending = [each["spec"]["parameters"] for each in going]
    if "baseline" in plan and not its_trials:
        return "baseline", plan["baseline"]
    if "confirm" not in purposes and len(its_trials) < plan["trials"]:
        # Imported here, so that a controller with no experiment does not carry NumPy.
        from mlyard.tuning import search, space

        choices = space.Space({each["path"]: each["values"] for each in plan["parameters"]})
        seed, history = zlib.crc32(experiment["metadata"]["name"].encode()), _history(api, experiment)
        searcher = search.Search(choices, goal, plan["algorithm"], seed, history, stop_early=True)
        if point := searcher.suggest(done, pending):
            return "search", point
    if any(each["spec"]["purpose"] != "confirm" for each in going) or purposes.count("confirm") >= 2 * plan["confirm"]:
        return None
    unsure = (each.point for each in goal.ranking(done)[: plan["confirm"]] if each.measurements == 1)
    return next((("confirm", point) for point in unsure if point not in pending), None)


def _history(api: Api, experiment: Object) -> list[list[goals.Observation]]:
    namespace, names = experiment["metadata"]["namespace"], experiment["spec"]["plan"].get("learnFrom", ())
    selectors = ({resources.NAME: name} for name in names)
    earlier = (each for labels in selectors for each in api.list("Experiment", namespace, labels, metadata_only=True))
    others = [each for each in earlier if each["metadata"]["name"] != experiment["metadata"]["name"]]
    return [results.observations(results.of(api, each)) for each in others]


def _create(api: Api, experiment: Object, number: int, purpose: str, point: goals.Point) -> None:
    metadata = records.owned_by(experiment)
    # With the whole run ID, its pods' names would be too long.
    name = f"{metadata['name'][:-4]}-{number}"
    metadata |= {"name": name, "labels": metadata["labels"] | {resources.TRIAL: name}}
    spec = {"number": number, "purpose": purpose, "objective": experiment["spec"]["plan"]["objective"]["metric"]}
    api.create({"kind": "Trial", "metadata": metadata, "spec": spec | {"parameters": dict(point)}})
