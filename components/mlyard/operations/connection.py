"""Connect to a stack's cluster and engine, whether that is the sandbox or a kube context."""

import contextlib
import os
from collections.abc import Iterator

from mlyard.cluster.api import Api
from mlyard.cluster.workloads import submissions
from mlyard.infra import engine
from mlyard.infra.engine import former_ids
from mlyard.infra.images import mirror
from mlyard.repo import Repository
from mlyard.resolved import ResolvedStack, Stack
from mlyard.sandbox import lifecycle
from mlyard.sandbox.layout import Sandbox
from mlyard.tools import catalog
from mlyard.tools.progress import say
from mlyard.tools.tool import install_all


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


def open_target(name: str, target: str) -> tuple[Api, Stack, str]:
    """Open the stack, and complete a `NAME[/PART]` that stands for a submitted job."""
    api, stack = open_stack(name)
    return api, stack, submissions.meant(api, stack, target)


def open_stack_for_pods(name: str) -> tuple[Api, Stack]:
    """Open the stack with the image settings that its pods pull by. No spec is read, so none can get in the way."""
    api, stack = open_stack(name)
    return api, engine.as_deployed(ResolvedStack(stack.project, stack.name, stack.root, stack.settings, specs={}))


@contextlib.contextmanager
def visiting(name: str) -> Iterator[tuple[Api, Stack]]:
    """Open a stack for a while, in a command that goes on to one on another cluster."""
    before = dict(os.environ)
    try:
        yield open_stack_for_pods(name)
    finally:
        os.environ.clear()
        os.environ.update(before)


def ready_to_deploy(name: str, *, set_egress: bool = False) -> tuple[Api, ResolvedStack]:
    """Check the files, and only then get the tools and start the sandbox."""
    engine.check_shell(name)
    stack = Repository.current().resolve(name)
    for warning in stack.warnings:
        say(str(warning))
    if stack.settings.cluster.sandbox:
        cluster = stack.settings.cluster if set_egress else None
        lifecycle.start(Sandbox.of(stack.root), stack.pools.values(), cluster, tools=catalog.FOR_THE_ENGINE)
    else:
        connect(stack).supported_version()
    install_all(catalog.FOR_THE_ENGINE)
    return as_on_its_cluster(stack)


def as_on_its_cluster(stack: ResolvedStack) -> tuple[Api, ResolvedStack]:
    """Connect, and return the stack with the image references and run IDs that it has on its cluster."""
    api = connect(stack)
    if stack.settings.cluster.sandbox:
        lifecycle.add_images(Sandbox.of(stack.root), mirror.needed(stack))
    return api, former_ids.kept(api, engine.as_deployed(stack))


def reading_engine(stack: Stack) -> engine.Engine:
    """Return the stack's engine, without creating the stack in its backend."""
    return engine.Engine(stack, Sandbox.of(stack.root).pulumi_state if stack.settings.cluster.sandbox else None)


def engine_of(stack: Stack) -> engine.Engine:
    made = reading_engine(stack)
    made.select()
    return made
