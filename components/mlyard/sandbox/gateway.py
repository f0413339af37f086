"""Route the pods' traffic out of the sandbox. This runs in the init process, and does what `egress` asks.

slirp4netns reads packets from an interface in the sandbox's network, and opens an ordinary socket on the machine for
each connection. So the machine needs no route or firewall rule, and its MTU does not matter to pods.
"""

import os
from pathlib import Path

from mlyard.sandbox import layout, linux
from mlyard.sandbox.layout import Sandbox
from mlyard.sandbox.supervisor import Supervisor
from mlyard.tools import process

DAEMON = "slirp4netns"
_INTERFACE = "egress"
# Clouds hand out the machine's credentials at an address in this network.
_LINK_LOCAL = "169.254.0.0/16"


def prepare() -> None:
    """Set the init process's rules for what may leave. Nothing does until slirp4netns adds the default route."""
    linux.ip(
        f"route add prohibit {_LINK_LOCAL}",
        # An address that no pod or Service has must not lead to a stranger on the machine's network.
        f"route add unreachable {layout.POD_NETWORK}",
        f"route add unreachable {layout.SERVICE_NETWORK}",
    )
    process.run("iptables", "-t", "nat", "-A", "POSTROUTING", "-o", _INTERFACE, "-j", "MASQUERADE")


def route_pods_of(network: str) -> None:
    """Give a node's pods a default route. The node itself gets none, so it pulls images only from the sandbox."""
    linux.ip(
        f"-n {network} route add default via {layout.BRIDGE_ADDRESS} table 100",
        # This priority comes after that of the main table, which has the routes inside the sandbox.
        f"-n {network} rule add from {layout.POD_NETWORK} priority 40000 table 100",
    )


def follow_request(sandbox: Sandbox, supervisor: Supervisor) -> None:
    """Start or end slirp4netns as the host last asked, and record whether pods now have a way out."""
    program = sandbox.read("egress").get("program")
    if not program:
        supervisor.stop(DAEMON)
    elif not supervisor.has(DAEMON):
        supervisor.start(DAEMON, *_command(program))
    state = {"open": _has_default_route()}
    if sandbox.read("gateway") != state:
        sandbox.write("gateway", state)


def _command(program: str) -> list[str]:
    options = ["--configure", f"--cidr={layout.GATEWAY_NETWORK}", "--disable-host-loopback", "--enable-seccomp"]
    # This option drops root's powers, but also hides all files outside /etc and /run. WSL keeps its nameserver in /mnt.
    if Path("/etc/resolv.conf").resolve().parts[1] in ("etc", "run"):
        options.append("--enable-sandbox")
    hub = ["--netns-type=path", f"/proc/{os.getpid()}/ns/net"]
    return [*linux.in_network("host"), program, *options, *hub, _INTERFACE]


def _has_default_route() -> bool:
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
    return any(route[:2] == [_INTERFACE, "00000000"] for route in routes)
