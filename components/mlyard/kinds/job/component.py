"""Declare a Job to Pulumi."""

from mlyard.infra.spec_component import RunComponent
from mlyard.kinds.job import spec


class Job(RunComponent[spec.Job]):
    """Makes the Submission of the workers' JobSet, a NetworkPolicy, and TensorBoard if the job asks for it."""

    MODEL = spec.Job
