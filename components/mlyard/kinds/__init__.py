"""List the kinds of spec. Each has a folder here, and the rest of mlyard knows it only as a `Kind`."""

from mlyard.kinds.app import AppKind
from mlyard.kinds.job import JobKind
from mlyard.kinds.node_pool import NodePoolKind
from mlyard.kinds.protocol import Kind
from mlyard.kinds.serving_experiment import ServingExperimentKind
from mlyard.kinds.spark_job import SparkJobKind
from mlyard.kinds.tensorflow_job import TensorFlowJobKind
from mlyard.kinds.volume import VolumeKind

__all__ = ["KINDS", "Kind"]

# Specs are deployed in this order, so a kind comes after those that it refers to.
_IN_ORDER: list[Kind] = [
    *(NodePoolKind(), VolumeKind(), AppKind()),
    *(TensorFlowJobKind(), JobKind(), SparkJobKind(), ServingExperimentKind()),
]
KINDS = {kind.model.__name__: kind for kind in _IN_ORDER}
