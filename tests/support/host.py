"""What a sandbox must leave alone on the machine, and what it may leave nothing of."""

import contextlib
import re
from pathlib import Path

from mlyard.sandbox import cgroups
from mlyard.tools import catalog, process


def settings():
    return {
        "links": sorted(path.name for path in Path("/sys/class/net").iterdir()),
        "routes": Path("/proc/net/route").read_text(),
        "firewall": re.sub(r"#.*|\[\d+:\d+\]", "", process.run(catalog.IPTABLES.bin / "iptables-save")),
        "forwarding": Path("/proc/sys/net/ipv4/ip_forward").read_text(),
        "overcommit": Path("/proc/sys/vm/overcommit_memory").read_text(),
        "services": sorted(Path("/etc/systemd/system").rglob("*")),
        "folders": [Path(each).exists() for each in ("/var/lib/kubelet", "/opt/containerd", "/etc/docker", "/etc/cni")],
    }


def processes(sandbox, group=""):
    """Return the sandbox's processes, as the names of their programs by ID."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"/{sandbox.cgroup}/{group}" in (folder / "cgroup").read_text():
                found[int(folder.name)] = (folder / "comm").read_text().strip()
    return found


def listening_addresses(sandbox):
    """Return the addresses at which the sandbox's processes listen in the host's network, in the kernel's hex."""
    sockets = set()
    for pid, name in processes(sandbox).items():
        # Its sockets for the answers to pods' UDP packets look like listeners.
        if name == "slirp4netns":
            continue
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                sockets.add(str(descriptor.readlink()))
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return [row[1].partition(":")[0] for row in rows if row[3] in ("0A", "07") and f"socket:[{row[9]}]" in sockets]


def leftovers(sandbox):
    mounts = [line for line in Path("/proc/self/mounts").read_text().splitlines() if str(sandbox.folder) in line]
    groups = [top / sandbox.cgroup for top in cgroups.hierarchies()]
    return [*processes(sandbox).values(), *mounts, *filter(Path.exists, [*groups, sandbox.folder])]
