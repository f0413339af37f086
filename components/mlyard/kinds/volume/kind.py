"""Give the core the parts of a Volume."""

from mlyard.kinds.protocol import Kind
from mlyard.kinds.volume import checks, render, spec


class VolumeKind(Kind):
    model = spec.Volume
    category = "volumes"
    status = "mlyard.kinds.volume.status:rows"
    component = "mlyard.kinds.volume.component:Volume"
    check = staticmethod(checks.check)
    objects = staticmethod(render.objects)
