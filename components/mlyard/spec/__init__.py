"""Frozen models of every kind and of stack settings. Nothing here does I/O."""

from mlyard.spec.containers import Build, Container, Resources, SecretRef
from mlyard.spec.kinds import KINDS, App, NodePool, Service, Spec, TensorFlowJob, Volume, Workers
from mlyard.spec.settings import StackSettings

__all__ = [
    "KINDS",
    "App",
    "Build",
    "Container",
    "NodePool",
    "Resources",
    "SecretRef",
    "Service",
    "Spec",
    "StackSettings",
    "TensorFlowJob",
    "Volume",
    "Workers",
]
