"""Offer the components to a user's own Pulumi program. Make pools and volumes before the workloads that use them."""

import pkgutil

from mlyard import render
from mlyard.infra.component import Component, Ready, SecretData
from mlyard.infra.images.image import Promoted
from mlyard.infra.site import Site
from mlyard.kinds.app.component import App
from mlyard.kinds.index import KINDS
from mlyard.kinds.job.component import Job
from mlyard.kinds.model_server.component import ModelServer
from mlyard.kinds.node_pool.component import NodePool
from mlyard.kinds.serving_experiment.component import ServingExperiment
from mlyard.kinds.spark_job.component import SparkJob
from mlyard.kinds.tensorflow_job.component import TensorFlowJob
from mlyard.kinds.volume.component import Volume

__all__ = ["App", "Job", "NodePool", "ServingExperiment", "Site", "SparkJob", "TensorFlowJob", "Volume", "deploy"]
__all__ += ["Component", "ModelServer", "Promoted", "Ready", "SecretData"]


def deploy(site: Site) -> None:
    """Make the component of every spec that has none yet."""
    stack = site.target.stack
    for name in render.in_order(stack):
        if name not in site.components and (site.scope is None or name in site.scope.specs):
            pkgutil.resolve_name(KINDS[stack.specs[name].spec.kind].component)(site, name)
