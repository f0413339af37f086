"""Make Linux namespaces and mounts."""

import ctypes
import os
import shlex
from pathlib import Path

from mlyard.tools import process

CGROUP_NAMESPACE = 0x02000000
NETWORK_NAMESPACE = 0x40000000

# Runs a command as the first process of new PID and mount namespaces, which end with it.
ISOLATED = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


def unshare(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(namespace):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount_empty(path: Path) -> None:
    process.run("mount", "-t", "tmpfs", "tmpfs", path)


def bind(source: Path, target: Path) -> None:
    process.run("mount", "--bind", source, target)


def ip(*commands: str) -> None:
    for command in commands:
        process.run("ip", *shlex.split(command))


def in_network(name: str) -> list[str]:
    """Return the words that run a command in a network namespace which `ip netns` has named."""
    return ["nsenter", f"--net=/run/netns/{name}"]


def forward_packets() -> None:
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
