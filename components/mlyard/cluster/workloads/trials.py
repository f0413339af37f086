"""Read an Experiment's Trials."""

from collections.abc import Iterable

from mlyard.api import resources
from mlyard.api.experiments import Experiment, ExperimentPlan, Trial
from mlyard.cluster.nodes.usage import Lister
from mlyard.tuning.goals import Constraint, Goal, Observation


def of(source: Lister, experiment: Experiment) -> list[Trial]:
    own = experiment.metadata
    labels = resources.run_labels(own.labels[resources.NAME], own.labels[resources.RUN_ID])
    return sorted(Trial.parse_all(source.list("Trial", own.namespace, labels)), key=lambda each: each.spec.number)


def observations(trials: Iterable[Trial]) -> list[Observation]:
    return [Observation(each.spec.parameters, each.status.metrics) for each in trials if each.status.has_ended]


def goal_of(plan: ExperimentPlan) -> Goal:
    bounds = tuple(Constraint(each.metric, float(each.bound), each.upper) for each in plan.constraints)
    return Goal(plan.objective.metric, plan.objective.maximize, bounds)
