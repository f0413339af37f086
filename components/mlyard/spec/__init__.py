"""Frozen models of every kind and of stack settings. Nothing here does I/O."""

from mlyard.spec.containers import Build, Container, Mount, Resources, SecretRef
from mlyard.spec.experiments import ServingExperiment
from mlyard.spec.jobs import Chief, Evaluator, Job, Run, Schedule, Tasks, TensorFlowJob, Work
from mlyard.spec.kinds import App, NodePool, Service, Spec, Volume
from mlyard.spec.settings import StackSettings

KINDS: dict[str, type[Spec]] = {
    kind.__name__: kind for kind in (NodePool, Volume, App, TensorFlowJob, Job, ServingExperiment)
}

__all__ = [
    "KINDS",
    "App",
    "Build",
    "Chief",
    "Container",
    "Evaluator",
    "Job",
    "Mount",
    "NodePool",
    "Resources",
    "Run",
    "Schedule",
    "SecretRef",
    "Service",
    "ServingExperiment",
    "Spec",
    "StackSettings",
    "Tasks",
    "TensorFlowJob",
    "Volume",
    "Work",
]
