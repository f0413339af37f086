"""Give the core the parts of a ServingExperiment."""

from mlyard.kinds.protocol import Kind
from mlyard.kinds.serving_experiment import checks, render, spec, targets


class ServingExperimentKind(Kind):
    model = spec.ServingExperiment
    category = "experiments"
    aliases = ("experiment",)
    status = "mlyard.kinds.serving_experiment.status:rows"
    component = "mlyard.kinds.serving_experiment.component:ServingExperiment"
    check = staticmethod(checks.check)
    objects = staticmethod(render.objects)
    pod_templates = staticmethod(render.pod_templates)
    helper_images = staticmethod(render.helper_images)
    peak_gpus = staticmethod(targets.peak_gpus)
