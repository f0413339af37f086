"""Declare a ServingExperiment to Pulumi."""

from mlyard.infra.spec_component import RunComponent
from mlyard.kinds.serving_experiment import spec


class ServingExperiment(RunComponent[spec.ServingExperiment]):
    """Makes the Submission that holds the search's plan. It comes after the app that it tunes."""

    MODEL = spec.ServingExperiment
