"""Start one worker of a TensorFlow job: `python launch.py PROGRAM [ARG...]`.

The worker list is spelled out here and not in the pod template, so that the template does not grow with the job.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import time
from pathlib import Path

PORT = 2222
_REPORT_EVERY_SECONDS = 30


def tf_config(hosts: list[str], index: int) -> str:
    workers = [f"{host}:{PORT}" for host in hosts]
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}})


def wait_until_resolvable(host: str) -> None:
    """TensorFlow can die at start on a peer whose DNS record is not there yet."""
    reported = time.monotonic()
    while True:
        try:
            socket.getaddrinfo(host, PORT)
            return
        except socket.gaierror:
            if time.monotonic() - reported > _REPORT_EVERY_SECONDS:
                print(f"mlyard: waiting for {host} to start", file=sys.stderr, flush=True)
                reported = time.monotonic()
            time.sleep(0.5)


def main() -> None:
    pattern = os.environ["MLYARD_WORKER_HOST"]
    hosts = [pattern.format(index=index) for index in range(int(os.environ["MLYARD_WORKERS"]))]
    os.environ["TF_CONFIG"] = tf_config(hosts, int(os.environ["JOB_COMPLETION_INDEX"]))
    Path(os.environ["MLYARD_RUN_DIR"]).mkdir(parents=True, exist_ok=True)
    for host in hosts:
        wait_until_resolvable(host)
    os.execv(sys.executable, [sys.executable, "-u", *sys.argv[1:]])


if __name__ == "__main__":
    main()
