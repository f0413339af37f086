"""Reaching a stack's cluster and engine, whether that is the sandbox or a kube context."""

import os

from mlyard.cluster.api import Api
from mlyard.infra import engine
from mlyard.repo import Repository, Stack
from mlyard.sandbox import lifecycle
from mlyard.sandbox.layout import Sandbox


def cluster_variables(stack: Stack) -> dict[str, str]:
    return lifecycle.environment(Sandbox.of(stack.root)) if stack.settings.cluster.sandbox else {}


def connect(stack: Stack) -> Api:
    """Point this process, and the programs that it starts, at the stack's cluster."""
    engine.check_shell(stack.name)
    os.environ.update(cluster_variables(stack))
    return Api(stack.context)


def open_stack(name: str) -> tuple[Api, Stack]:
    stack = Repository.current().stack(name)
    return connect(stack), stack


def engine_of(stack: Stack) -> engine.Engine:
    made = engine.Engine(stack, Sandbox.of(stack.root).pulumi_state if stack.settings.cluster.sandbox else None)
    made.select()
    return made
