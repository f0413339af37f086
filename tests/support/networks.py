"""A stand-in for a user's machine and the network around it, in namespaces that have no link to the real ones."""

import contextlib
import subprocess
import sys

from mlyard.tools import catalog, process
from support.yard import eventually

PUBLIC_NAME, PUBLIC_ADDRESS = "files.example.test", "198.51.100.80"
LINK_LOCAL_ADDRESS = "169.254.10.10"
# The network around the machine happens to use an address that the sandbox keeps for pods.
CLASHING_ADDRESS = "10.244.77.7"
NAMESERVER = "127.0.0.53"

# As systemd-resolved has it: a link into /run, and a nameserver on loopback.
_RESOLVER = f"""
mount -t tmpfs tmpfs /run
mkdir /run/resolve /run/etc /run/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work /etc
echo nameserver {NAMESERVER} > /run/resolve/stub.conf
ln -sf /run/resolve/stub.conf /etc/resolv.conf
"""
_COREFILE = f"""
. {{
  bind {NAMESERVER}
  log
  hosts /dev/null {{
    {PUBLIC_ADDRESS} {PUBLIC_NAME}
  }}
}}
"""
# It prints the size of what a URL holds, or why it could not be had.
FETCH = """
import sys, urllib.request
try:
    print(len(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], timeout=5).read()))
except OSError as error:
    print(error)
"""


class Host:
    """A network and a mount namespace, which last until `cleanup` ends their processes."""

    def __init__(self, cleanup):
        self._cleanup, self.enter = cleanup, []
        holder = self.start("unshare", "--net", "--mount", "sh", "-c", "echo ready; exec sleep inf")
        assert holder.stdout.readline() == b"ready\n"
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount"]
        self.ip("link set lo up")

    def start(self, *command, output=subprocess.PIPE):
        child = self._cleanup.enter_context(subprocess.Popen([*self.enter, *command], stdout=output, stderr=output))
        self._cleanup.callback(child.kill)
        return child

    def run(self, *command):
        return process.run(*self.enter, *command)

    def ip(self, *commands):
        for command in commands:
            self.run(catalog.IPROUTE.program, *command.split())

    def serve(self, folder, address):
        server = [sys.executable, "-m", "http.server", "8080", f"--bind={address}", f"--directory={folder}"]
        self.start(*server, output=subprocess.DEVNULL)

    def fetch(self, address):
        return self.run(sys.executable, "-c", FETCH, url(address)).strip()


def url(address):
    return f"http://{address}:8080/data"


@contextlib.contextmanager
def stand_in_machine(folder, data):
    """Yield a machine that gets `data` from its own loopback, and from a neighbour at each of the addresses above."""
    (folder / "data").write_bytes(data)
    (folder / "Corefile").write_text(_COREFILE)
    with contextlib.ExitStack() as cleanup:
        machine, neighbour = Host(cleanup), Host(cleanup)
        # The link's MTU is below that of pods, as on many clouds and VPNs.
        machine.ip(
            f"link add eth0 mtu 1400 up type veth peer name eth0 mtu 1400 netns {neighbour.pid}",
            "address add 198.51.100.2/24 dev eth0",
        )
        addresses = (f"{PUBLIC_ADDRESS}/24", LINK_LOCAL_ADDRESS, CLASHING_ADDRESS)
        neighbour.ip("link set eth0 up", *(f"address add {address} dev eth0" for address in addresses))
        machine.ip(f"route add default via {PUBLIC_ADDRESS}")
        machine.run("sh", "-ec", _RESOLVER)
        machine.dns_log = folder / "dns.log"
        log = cleanup.enter_context(machine.dns_log.open("w"))
        machine.start(catalog.COREDNS.program, "-conf", folder / "Corefile", output=log)
        neighbour.serve(folder, "0.0.0.0")
        for address in ("127.0.0.1", NAMESERVER):
            machine.serve(folder, address)
        served = (PUBLIC_NAME, LINK_LOCAL_ADDRESS, CLASHING_ADDRESS, "127.0.0.1", NAMESERVER)
        eventually(lambda: all(machine.fetch(address) == str(len(data)) for address in served), seconds=30)
        yield machine
