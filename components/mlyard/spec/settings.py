"""Offer the models of a stack file's `mlyard:` keys. These names are public."""

from mlyard.kinds.node_pool.spec import NodePool as NodePool
from mlyard.model.ci import Ci as Ci
from mlyard.model.settings import *  # noqa: F403
