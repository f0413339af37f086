"""Start one task of a job: `python launch.py [PYTHON_ARGUMENT...]`. With none, it is a TensorFlow server."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Callable, TypeVar

T = TypeVar("T")

MEETING_PORT = 2223
DRIVER_FOLDER = "/usr/local/nvidia/lib64"
_REPORT_EVERY_SECONDS = 30
_CHECK_OWNER_SECONDS = 0.5
_TAKE_OVER_SECONDS = 2


def once_possible(action: Callable[[], T], host: str) -> T:
    reported = time.monotonic()
    while True:
        try:
            return action()
        except OSError:
            if time.monotonic() - reported > _REPORT_EVERY_SECONDS:
                print(f"mlyard: waiting for {host} to start", file=sys.stderr, flush=True)
                reported = time.monotonic()
            time.sleep(0.25)


def wait_until_resolvable(host: str) -> None:
    """TensorFlow can die at start on a peer whose DNS record is not there yet."""
    once_possible(lambda: socket.getaddrinfo(host, None), host)


def meet(hosts: list[str], own: str) -> None:
    """Go on when all have come this far. A task that ends loses its name, for which a late one would wait for ever."""
    if own != hosts[0]:
        with once_possible(lambda: socket.create_connection((hosts[0], MEETING_PORT), 2), hosts[0]) as first:
            first.settimeout(None)
            first.recv(1)
        return
    family = socket.getaddrinfo(own, None)[0][0]
    with contextlib.ExitStack() as held:
        door = held.enter_context(socket.create_server((own, MEETING_PORT), family=family, backlog=len(hosts)))
        for _ in hosts[1:]:
            held.enter_context(door.accept()[0])


def take_over(owner_file: Path) -> None:
    """Make this the only copy of its task. An earlier one may still run on a node that has lost the API server."""
    owner_file.parent.mkdir(exist_ok=True)
    with contextlib.suppress(OSError):
        owner_file.parent.chmod(0o1777)
    token, has_predecessor = uuid.uuid4().hex, owner_file.exists()
    owner_file.write_text(token)
    task = os.getpid()
    # Through a child that ends at once, so that the program has no child which it did not start.
    if (child := os.fork()) == 0:
        try:
            if os.fork() == 0:
                yield_to_successor(owner_file, token, task)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    if has_predecessor:
        time.sleep(_TAKE_OVER_SECONDS)


def yield_to_successor(owner_file: Path, token: str, task: int) -> None:
    """Kill the task once another owns the file. The container, and all else in it, ends with the task."""
    while True:
        time.sleep(_CHECK_OWNER_SECONDS)
        # This raises once the task has ended.
        os.kill(task, 0)
        try:
            owner = owner_file.read_text()
        except OSError:
            continue
        if owner not in (token, ""):
            print("mlyard: a newer copy of this task has started, so this one ends", file=sys.stderr, flush=True)
            os.kill(task, signal.SIGKILL)
            return


def serve(done: Path | None) -> None:
    tf = importlib.import_module("tensorflow")
    task = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    server = tf.distribute.Server(task.cluster_spec(), job_name=task.task_type, task_index=task.task_id)
    print(f"mlyard: serving as {task.task_type} {task.task_id} at {server.target}", flush=True)
    while not (done and done.exists()):
        time.sleep(1)
    # A server's threads never end.
    os._exit(0)


def run_and_say_so(command: list[str], done: Path) -> int:
    program = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, lambda number, _: program.send_signal(number))
    if (code := program.wait()) == 0:
        done.touch()
    return code if code >= 0 else 128 - code


def find_the_driver() -> None:
    """Put the driver on the library path. GKE only mounts it, and a variable of the pod would hide the image's own."""
    folders = [each for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    if DRIVER_FOLDER not in folders and Path(DRIVER_FOLDER).is_dir():
        os.environ["LD_LIBRARY_PATH"] = ":".join([*folders, DRIVER_FOLDER])
        # The loader reads the variable only when a process starts, and a TensorFlow server runs in this one.
        os.execv(sys.executable, [sys.executable, __file__, *sys.argv[1:]])


def check_gpus() -> None:
    # Only a pod that is to be checked has this file.
    gpus = importlib.import_module("mlyard_gpus")
    if fault := gpus.fault(gpus.imports_of_command(sys.argv[1:])):
        sys.exit(f"mlyard: {fault}")


def main() -> None:
    find_the_driver()
    role, index = os.environ["MLYARD_ROLE"], int(os.environ["MLYARD_INDEX"])
    (folder := Path(os.environ["MLYARD_RUN_DIR"])).mkdir(parents=True, exist_ok=True)
    # The next run may be of an image with another user.
    for parent in (folder.parent, folder.parent.parent) if folder.parent.parent.name == "runs" else ():
        with contextlib.suppress(OSError):
            parent.chmod(0o1777)
    if "MLYARD_OWNER_FILE" in os.environ:
        try:
            take_over(Path(f"{os.environ['MLYARD_OWNER_FILE']}-{index}"))
        except OSError as error:
            print(f"mlyard: cannot rule out an earlier copy of this task: {error}", file=sys.stderr, flush=True)
    done = Path(os.environ["MLYARD_DONE_FILE"]) if "MLYARD_DONE_FILE" in os.environ else None
    if done and done.exists() and role != "evaluator":
        return
    if "MLYARD_CHECK_GPUS" in os.environ:
        check_gpus()
    cluster = json.loads(os.environ["MLYARD_CLUSTER"])
    hosts = {name: [address.rpartition(":")[0] for address in cluster[name]] for name in sorted(cluster)}
    everyone = [host for group in hosts.values() for host in group]
    if (start := os.environ.get("MLYARD_START")) in ("named", "together"):
        for host in everyone:
            wait_until_resolvable(host)
    if start == "together":
        meet(everyone, hosts[role][index])
    command = [sys.executable, "-u", *sys.argv[1:]]
    if not sys.argv[1:]:
        serve(done)
    elif done and (role, index) == ("chief" if "chief" in cluster else "worker", 0):
        sys.exit(run_and_say_so(command, done))
    else:
        os.execv(sys.executable, command)


if __name__ == "__main__":
    main()
