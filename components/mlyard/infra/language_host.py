"""Stand in for Pulumi's Python host. This is installed only beside a `pulumi` that was built from source.

`python -m mlyard.infra.language_host RUNNER [FLAG...] ENGINE` serves the calls that `up`, `preview` and `refresh`
make, and starts the program with the SDK's own RUNNER script. It ignores `runtime.options`.
"""

import json
import os
import signal
import subprocess
import sys
from concurrent import futures
from typing import Any

import grpc
from pulumi.runtime.proto import language_pb2, language_pb2_grpc, plugin_pb2

# With this exit code the runner says that it has already shown its error.
_ALREADY_REPORTED = 32


class BareHost(language_pb2_grpc.LanguageRuntimeServicer):
    """Answers what the engine asks every host before it runs the program."""

    def GetPluginInfo(self, request: Any, context: Any) -> Any:  # noqa: N802
        return plugin_pb2.PluginInfo()

    def GetRequiredPackages(self, request: Any, context: Any) -> Any:  # noqa: N802
        return language_pb2.GetRequiredPackagesResponse()


class _Host(BareHost):
    def __init__(self, runner: str, engine: str) -> None:
        self._runner, self._engine = runner, engine

    def Run(self, request: Any, context: Any) -> Any:  # noqa: N802
        passed_on = ("organization", "project", "stack", "pwd", "parallel")
        options = [f"--{name}={getattr(request, name)}" for name in passed_on]
        options += [
            f"--engine={self._engine}",
            f"--monitor={request.monitor_address}",
            f"--root_directory={request.info.root_directory}",
            f"--dry_run={json.dumps(request.dryRun)}",
        ]
        config = {"PULUMI_CONFIG": dict(request.config), "PULUMI_CONFIG_SECRET_KEYS": list(request.configSecretKeys)}
        env = os.environ | {name: json.dumps(value) for name, value in config.items()}
        program = subprocess.Popen([sys.executable, "-u", self._runner, *options, request.info.entry_point], env=env)
        # The call also ends when the engine is killed, which would otherwise leave the program running.
        context.add_callback(program.kill)
        code = program.wait()
        failure = "" if code in (0, _ALREADY_REPORTED) else f"the program ended with exit code {code}"
        return language_pb2.RunResponse(error=failure, bail=code == _ALREADY_REPORTED)


def main(runner: str, engine: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent = os.getppid()
    server = grpc.server(futures.ThreadPoolExecutor())
    language_pb2_grpc.add_LanguageRuntimeServicer_to_server(_Host(runner, engine), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    while os.getppid() == parent:
        server.wait_for_termination(timeout=1)
    server.stop(None).wait()
    if os.getpgrp() == os.getpid():
        # The engine was killed. The program's builds and port forwards are in the group that it gave this host.
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[-1])
