"""Give the core the parts of a TensorFlowJob."""

from mlyard.kinds.protocol import Kind
from mlyard.kinds.tensorflow_job import render, spec


class TensorFlowJobKind(Kind):
    model = spec.TensorFlowJob
    category = "runs"
    aliases = ("tfjob",)
    component = "mlyard.kinds.tensorflow_job.component:TensorFlowJob"
    objects = staticmethod(render.Cluster.objects)
    pod_templates = staticmethod(render.Cluster.pod_templates)
    variables = staticmethod(render.variable_names)
