"""Give the core the parts of a NodePool."""

from mlyard.kinds.node_pool import checks, gpu_operator, plugins, render, spec
from mlyard.kinds.protocol import Kind


class NodePoolKind(Kind):
    model = spec.NodePool
    category = "pools"
    aliases = ("pool",)
    status = "mlyard.kinds.node_pool.status:rows"
    component = "mlyard.kinds.node_pool.component:NodePool"
    check = staticmethod(checks.check)
    objects = staticmethod(render.objects)
    helper_images = staticmethod(plugins.helper_images)
    add_ons = staticmethod(gpu_operator.add_ons)
    effect = staticmethod(gpu_operator.effect)
