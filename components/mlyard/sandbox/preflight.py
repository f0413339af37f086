"""Check that this machine can run a sandbox, before anything is downloaded or built."""

import os
import shutil
import sys

from mlyard.errors import MlyardError
from mlyard.sandbox import cgroups, linux
from mlyard.sandbox.layout import Sandbox
from mlyard.sandbox.node import OWN_FOLDERS
from mlyard.tools import cache, process

_LONGEST_SOCKET_PATH = 107


def check(sandbox: Sandbox) -> None:
    if reason := obstacle(sandbox):
        fix = "To use kind, minikube or Docker Desktop instead, run `mlyard init --context NAME`."
        raise MlyardError(f"The sandbox cannot run here: {reason}.\n{fix}")


def obstacle(sandbox: Sandbox) -> str | None:
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid() != 0:
        return "it needs root, to make namespaces and cgroups"
    if missing := [program for program in ("unshare", "nsenter", "mount") if not shutil.which(program)]:
        return f"it needs {', '.join(missing)} from util-linux"
    if absent := cgroups.NEEDED - cgroups.controllers():
        return f"it needs these cgroup controllers: {', '.join(sorted(absent))}"
    try:
        process.run(*linux.ISOLATED, "--net", "true")
    except process.CommandError:
        return "this process may not make namespaces, as in a container that is not privileged"
    if not all(os.access(hierarchy, os.W_OK) for hierarchy in cgroups.hierarchies()):
        return f"{cgroups.ROOT} is read-only"
    for variable, folder in (("MLYARD_SANDBOX", sandbox.folder), ("MLYARD_CACHE", cache.root())):
        if any(folder.is_relative_to(hidden) for hidden in (*OWN_FOLDERS, "/run")):
            return f"its nodes could not see {folder}; set {variable} to a folder outside /run, /var/lib and /var/log"
    if len(os.fsencode(sandbox.docker_socket)) > _LONGEST_SOCKET_PATH:
        return f"the path {sandbox.folder} is too long for a socket; set MLYARD_SANDBOX to a shorter one"
    return None
