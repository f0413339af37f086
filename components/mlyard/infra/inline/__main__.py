"""Become Pulumi, and leave a child that serves it the program: `python -m mlyard.infra.inline PLAN PULUMI...`.

Pulumi keeps this process's ID, so whoever started it gets Pulumi's exit code and can interrupt it. Imports are slow,
so each comes only once it no longer holds Pulumi up.
"""

import os
import sys
from concurrent import futures
from pathlib import Path

from mlyard import startup


def main(plan: str, *pulumi: str) -> None:
    engine = os.getpid()
    for_reading, for_writing = os.pipe()
    if os.fork():
        os.close(for_writing)
        if not (port := os.read(for_reading, 8).decode()):
            sys.exit("mlyard's program did not start.")
        os.execv(pulumi[0], [*pulumi, f"--client=127.0.0.1:{port}"])

    startup.collect_garbage_rarely()
    import grpc

    server = grpc.server(futures.ThreadPoolExecutor())
    # The port is open from here on. A connection waits there until the server starts.
    os.write(for_writing, str(server.add_insecure_port("127.0.0.1:0")).encode())
    from mlyard.infra.inline import service

    service.serve(server, Path(plan), engine)


main(*sys.argv[1:])
