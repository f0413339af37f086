"""Frozen models of every kind and of stack settings. Nothing here does I/O."""

from mlyard.spec.apps import App, Endpoint, Ready, Service
from mlyard.spec.code import Code
from mlyard.spec.containers import Build, Container, Environment, Expanded, Mount, Resources, SecretRef
from mlyard.spec.experiments import ServingExperiment
from mlyard.spec.jobs import Chief, Evaluator, Job, Repeatable, Run, Schedule, Tasks, TensorFlowJob, Work
from mlyard.spec.kinds import NodePool, Spec, Volume
from mlyard.spec.settings import StackSettings
from mlyard.spec.spark import Driver, Executors, SparkJob

KINDS: dict[str, type[Spec]] = {
    kind.__name__: kind for kind in (NodePool, Volume, App, TensorFlowJob, Job, SparkJob, ServingExperiment)
}

__all__ = [
    "KINDS",
    "App",
    "Build",
    "Chief",
    "Code",
    "Container",
    "Driver",
    "Endpoint",
    "Environment",
    "Evaluator",
    "Executors",
    "Expanded",
    "Job",
    "Mount",
    "NodePool",
    "Ready",
    "Repeatable",
    "Resources",
    "Run",
    "Schedule",
    "SecretRef",
    "Service",
    "ServingExperiment",
    "SparkJob",
    "Spec",
    "StackSettings",
    "Tasks",
    "TensorFlowJob",
    "Volume",
    "Work",
]
