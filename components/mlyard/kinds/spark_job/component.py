"""Declare a SparkJob to Pulumi."""

from mlyard.infra.spec_component import RunComponent
from mlyard.kinds.spark_job import spec


class SparkJob(RunComponent[spec.SparkJob]):
    """Makes the Submission of the driver, its right to start executors, a Service for its UI and a NetworkPolicy."""

    MODEL = spec.SparkJob
