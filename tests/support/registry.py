"""A real image registry on loopback, without a login."""

import contextlib
import json
import socket
import subprocess

from mlyard.tools import catalog
from support.yard import eventually


@contextlib.contextmanager
def registry(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}, "http": {"addr": address}}
    (file := folder / "config.yml").write_text(json.dumps(config))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([catalog.REGISTRY.program, "serve", file], **quiet) as server:
        try:
            eventually(lambda: not subprocess.run([catalog.CRANE.program, "catalog", address], **quiet).returncode)
            yield address
        finally:
            server.terminate()
