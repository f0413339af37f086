"""Give the core the parts of a Job."""

from mlyard.kinds.job import checks, render, spec
from mlyard.kinds.protocol import Kind


class JobKind(Kind):
    model = spec.Job
    category = "runs"
    component = "mlyard.kinds.job.component:Job"
    check = staticmethod(checks.check)
    objects = staticmethod(render.Workers.objects)
    pod_templates = staticmethod(render.Workers.pod_templates)
    variables = staticmethod(render.variable_names)
