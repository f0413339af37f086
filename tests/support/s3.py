"""An S3 server on loopback."""

import contextlib
import re
import socket
import subprocess
import urllib.request

import yaml

from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool
from support import CHECKOUT
from support.yard import eventually

SEAWEEDFS = Tool("seaweedfs", "4", ("weed",), (Conda(("seaweedfs",)),), on_machine=None)
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_EC2_METADATA_DISABLED": "true"}


@contextlib.contextmanager
def bucket(folder):
    """Yield the Pulumi backend URL of an empty bucket, with the query that the staging stack ships."""
    staging = yaml.safe_load((CHECKOUT / "stacks/Pulumi.staging.yaml").read_text())["config"]["mlyard:ci"]["state"]
    query = staging.partition("?")[2]
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    folder.mkdir()
    options = ["-ip=127.0.0.1", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    options += [
        f"-dir={folder}",
        f"-filer.localSocket={folder}/filer",
        f"-s3.localSocket={folder}/s3",
        "-volume.max=50",
    ]
    command = [SEAWEEDFS.program, "server", *options, *(f"-{name}={port}" for name, port in ports.items())]

    def is_made():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
            url = f"http://127.0.0.1:{ports['filer.port']}/buckets/state/ready"
            urllib.request.urlopen(urllib.request.Request(url, b"-", method="PUT")).close()
            return True
        return False

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=CREDENTIALS, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            eventually(is_made, 60)
            yield "s3://state?" + re.sub(r"endpoint=[^&]*", f"endpoint=http://127.0.0.1:{ports['s3.port']}", query)
        finally:
            server.kill()
