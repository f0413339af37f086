"""Read an Experiment's Trials."""

from collections.abc import Iterable

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.tuning.goals import Observation


def of(api: Api, experiment: Object) -> list[Object]:
    labels = resources.run_labels(experiment)
    trials = api.list("Trial", experiment["metadata"]["namespace"], labels)
    return sorted(trials, key=lambda each: each["spec"]["number"])


def observations(trials: Iterable[Object]) -> list[Observation]:
    ended = (each for each in trials if resources.phase_of(each).ended)
    return [Observation(each["spec"]["parameters"], each["status"].get("metrics")) for each in ended]
