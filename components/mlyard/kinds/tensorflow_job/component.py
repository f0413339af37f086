"""Declare a TensorFlowJob to Pulumi."""

from mlyard.infra.spec_component import RunComponent
from mlyard.kinds.tensorflow_job import spec


class TensorFlowJob(RunComponent[spec.TensorFlowJob]):
    """Makes the Submission of the cluster's JobSet, a NetworkPolicy, and TensorBoard if the job asks for it."""

    MODEL = spec.TensorFlowJob
