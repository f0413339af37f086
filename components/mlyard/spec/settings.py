"""Offer the models of a stack file's `mlyard:` keys. These names are public."""

from mlyard.kinds.node_pool.spec import NodePool
from mlyard.model.ci import Ci
from mlyard.model.containers import SecretName, SecretRef
from mlyard.model.settings import (
    LOCAL_STACK,
    SANDBOX_CONTEXT,
    SANDBOX_SHARED_CLASS,
    Cluster,
    Exposure,
    Images,
    Notify,
    Pin,
    Prices,
    Registry,
    RegistryPath,
    Secret,
    ServiceAccount,
    StackSettings,
)

__all__ = ["LOCAL_STACK", "SANDBOX_CONTEXT", "SANDBOX_SHARED_CLASS", "NodePool", "RegistryPath", "StackSettings"]
__all__ += ["Ci", "Cluster", "Exposure", "Images", "Notify", "Pin", "Prices", "Registry", "ServiceAccount"]
__all__ += ["Secret", "SecretName", "SecretRef"]
