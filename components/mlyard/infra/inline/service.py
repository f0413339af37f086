"""Answer the engine's calls to a language host, by running a plan in this process."""

import asyncio
import functools
import importlib
import logging
import os
import traceback
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any

import grpc
import pulumi
from pulumi.runtime.proto import language_pb2, language_pb2_grpc

from mlyard.infra.language_host import BareHost

# Each registration holds a thread until its step ends. Pulumi's own host has as many for each parallel step.
_THREADS_FOR_A_STEP = 4

_Program = Callable[[], pulumi.Output[Any]]


class _Host(BareHost):
    def __init__(self) -> None:
        self.program: futures.Future[_Program] = futures.Future()

    def Run(self, request: Any, context: Any) -> Any:  # noqa: N802
        pulumi.runtime.reset_options(
            organization=request.organization,
            project=request.project,
            stack=request.stack,
            parallel=request.parallel,
            preview=request.dryRun,
            engine_address=request.args[0],
            monitor_address=request.monitor_address,
        )
        pulumi.runtime.set_all_config(dict(request.config), list(request.configSecretKeys))
        try:
            asyncio.run(_run(self.program.result(), request.parallel))
        except pulumi.RunError as error:
            pulumi.log.error(str(error))
        except Exception:
            pulumi.log.error(f"Program failed with an unhandled exception:\n{traceback.format_exc()}")
        else:
            return language_pb2.RunResponse()
        return language_pb2.RunResponse(bail=True)


async def _run(declare: _Program, parallel: int) -> None:
    asyncio.get_running_loop().set_default_executor(futures.ThreadPoolExecutor(parallel * _THREADS_FOR_A_STEP))
    failure: asyncio.Future[None] = asyncio.Future()

    async def until_done() -> None:
        """Wait here, since the SDK's own wait takes time that grows with the square of the resources."""
        done = declare()
        try:
            await done.future()
        except Exception as error:
            # The SDK would first wait for every other resource, and one of those may be waiting for a new node.
            failure.set_exception(error)
            raise

    stack = asyncio.create_task(pulumi.runtime.run_in_stack(until_done))
    await next(asyncio.as_completed([failure, stack]))


def _loaded(plan: Path) -> _Program:
    """Return the program, with all that it would otherwise import while the engine waits."""
    from mlyard.infra import component, program
    from mlyard.infra.engine import plans

    importlib.import_module("mlyard.infra.components")
    component.load_usual_classes()
    return functools.partial(program.declare, plans.Plan.read(plan))


def serve(server: grpc.Server, plan: Path, engine: int) -> None:
    """Serve until the engine, which is this process's parent, has ended."""
    # After one failure, each output that depended on it would report it again.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    # For each resource, the SDK stops several times to send the engine a message that only `--debug` would show.
    pulumi.log.debug = lambda *_, **__: None
    host = _Host()
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(host, server)
    server.start()
    try:
        host.program.set_result(_loaded(plan))
    except Exception as error:
        host.program.set_exception(error)
    while os.getppid() == engine:
        server.wait_for_termination(timeout=1)
    # A plain exit would wait for the program's threads.
    os._exit(1)
