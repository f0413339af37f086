"""Give the core the parts of a SparkJob."""

from mlyard.kinds.protocol import Kind
from mlyard.kinds.spark_job import checks, render, spec


class SparkJobKind(Kind):
    model = spec.SparkJob
    category = "runs"
    aliases = ("spark",)
    component = "mlyard.kinds.spark_job.component:SparkJob"
    check = staticmethod(checks.check)
    objects = staticmethod(render.objects)
    pod_templates = staticmethod(render.pod_templates)
    variables = staticmethod(render.variable_names)
