"""Choose an Experiment's next trial, and its winner.

Trials are numbered, and each is chosen from the results so far alone. So a controller that is killed anywhere makes the
same next trial again, and none twice.
"""

import zlib

from mlyard.api import Phase, resources
from mlyard.api.base import Reason
from mlyard.api.experiments import Best, Experiment, Purpose, Trial, TrialSpec
from mlyard.cluster.workloads import trials as results
from mlyard.controller.decisions import actions, backups, trials
from mlyard.controller.decisions.actions import Action, Create, Step
from mlyard.controller.decisions.observed import Job
from mlyard.tuning import goals


def decide(job: Job, stored: Experiment) -> list[Step]:
    experiment = backups.restored(job, stored)
    is_active = experiment.spec.active and any(run.name == stored.name and run.is_going for run in job.runs)
    steps = [trials.decide(job, experiment, trial, is_active=is_active) for trial in job.trials_of(experiment)]
    created: list[Action] = []
    if not experiment.status.has_ended:
        its_trials = [backups.restored(job, trial) for trial in job.trials_of(experiment)]
        experiment, created = _advance(job, experiment, its_trials, is_active=is_active)
    return [*steps, Step(stored, created + actions.set_status(stored, experiment) + backups.keep_copy(experiment))]


def _advance(
    job: Job, experiment: Experiment, its_trials: list[Trial], *, is_active: bool
) -> tuple[Experiment, list[Action]]:
    plan, goal = experiment.spec.plan, results.goal_of(experiment.spec.plan)
    going = [each for each in its_trials if not each.status.has_ended]
    failed = [each for each in its_trials if each.phase is Phase.FAILED]
    ranking = goal.ranking(results.observations(its_trials))
    all_failed = len(failed) + len(going) == len(its_trials)
    # Every trial has the same images.
    is_hopeless = all_failed and any(each.status.reason is Reason.BAD_IMAGE for each in failed)
    may_start_one = is_active and not is_hopeless and len(going) < plan.parallel
    due = _next(job, experiment, its_trials, going) if may_start_one else None

    if not is_active:
        state = Phase.WAITING, Reason.PAUSED, ""
    elif due or going:
        state = Phase.RUNNING, Reason.STARTED, ""
    elif ranking:
        ranking = [each for each in ranking if each.measurements > 1] or ranking
        state = Phase.SUCCEEDED, Reason.COMPLETED, ""
    elif all_failed:
        state = Phase.FAILED, Reason.FAILED, f"every trial failed, the first with {failed[0].status.message}"
    else:
        state = Phase.FAILED, Reason.FAILED, "no trial met the constraints"
    best = Best(parameters=dict(ranking[0].point), value=f"{ranking[0].value:.6g}") if ranking else None
    status = experiment.status.moved(*state, job.now)
    experiment = experiment.but(
        status=status.but(objective=goal.metric, trials=len(its_trials) - len(going), best=best)
    )
    # Counting them would give a number that is taken, once someone has deleted an earlier one.
    number = max((each.spec.number for each in its_trials), default=0) + 1
    return experiment, [_create(experiment, number, *due)] if due else []


def _next(
    job: Job, experiment: Experiment, its_trials: list[Trial], going: list[Trial]
) -> tuple[Purpose, goals.Point] | None:
    plan, purposes = experiment.spec.plan, [each.spec.purpose for each in its_trials]
    goal, done = results.goal_of(plan), results.observations(its_trials)
    pending: list[goals.Point] = [each.spec.parameters for each in going]
    if plan.baseline is not None and "baseline" not in purposes:
        return "baseline", plan.baseline
    if "confirm" not in purposes and len(its_trials) < plan.trials:
        # Imported here, so that a controller with no experiment does not carry NumPy.
        from mlyard.tuning import search, space

        choices = space.Space({each.path: list(each.values) for each in plan.parameters})
        seed = zlib.crc32(experiment.name.encode())
        searcher = search.Search(choices, goal, plan.algorithm, seed, list(job.history), stop_early=True)
        if point := searcher.suggest(done, pending):
            return "search", point
    if any(each.spec.purpose != "confirm" for each in going) or purposes.count("confirm") >= 2 * plan.confirm:
        return None
    for standing in goal.ranking(done)[: plan.confirm]:
        if standing.measurements == 1 and standing.point not in pending:
            return "confirm", standing.point
    return None


def _create(experiment: Experiment, number: int, purpose: Purpose, point: goals.Point) -> Action:
    # With the whole run ID, its pods' names would be too long.
    name, metadata = f"{experiment.name[:-4]}-{number}", experiment.child_metadata()
    metadata |= {"name": name, "labels": metadata["labels"] | {resources.TRIAL: name}}
    objective = experiment.spec.plan.objective.metric
    spec = TrialSpec(number=number, purpose=purpose, objective=objective, parameters=dict(point))
    return Create({"kind": "Trial", "metadata": metadata, "spec": spec.dump()}, irreversible=True)
