"""What pods reach. The sandbox runs on a stand-in machine, so no packet meets a real host even if a guard fails."""

import functools
import os
import signal
import time

import pytest

from mlyard.model import images
from mlyard.sandbox import layout
from mlyard.tools import catalog
from support import host, networks
from support.files import pool
from support.networks import PUBLIC_ADDRESS, PUBLIC_NAME
from support.yard import eventually, temporary_yard

SIZE = 5_000_000
FETCHED = str(SIZE)
# By default, slirp4netns leads this address to the machine's loopback.
GATEWAY_ADDRESS = "10.243.1.2"
BROKEN_PROGRAM = """
#!/bin/sh
[ "$1" = --version ] && exec echo slirp4netns version 1.2.0
echo no interface today
exit 1
"""


@pytest.fixture(scope="module")
def isolated(tmp_path_factory):
    with temporary_yard() as yard:
        # The tools and base images need the real machine's network.
        yard.mlyard("init")
        yard.mlyard("sandbox", "start")
        yard.mlyard("sandbox", "stop")
        with networks.stand_in_machine(tmp_path_factory.mktemp("served"), bytes(SIZE)) as machine:
            yard.machine, yard.network_before = machine, network_of(machine)
            yard.run = functools.partial(yard.run, *machine.enter, f"--wd={yard.root}")
            yard.mlyard("sandbox", "start")
            start_pod(yard)
            yield yard


@pytest.fixture
def yard(isolated):
    yield isolated
    set_egress(isolated, True)


def network_of(machine):
    ip, iptables = catalog.IPROUTE.program, catalog.IPTABLES.bin / "iptables-save"
    return [machine.run(*command) for command in ([ip, "-4", "address"], [ip, "route"], [ip, "rule"], [iptables])]


def start_pod(yard):
    image = images.mirrored(images.PYTHON, yard.sandbox.read("images")["mirror"])
    yard.kubectl("run", "client", "--namespace=default", f"--image={image}", "--", "sleep", "inf")
    yard.kubectl("wait", "pod/client", "--namespace=default", "--for=condition=Ready", "--timeout=120s")


def in_pod(yard, program, *arguments):
    return yard.kubectl("exec", "client", "--namespace=default", "--", "python", "-c", program, *arguments).stdout


def fetch(yard, address):
    return in_pod(yard, networks.FETCH, networks.url(address)).strip()


def set_egress(yard, value):
    yard.set_stack(cluster={"egress": value})
    return yard.mlyard("sandbox", "start")


def test_a_pod_downloads_by_name_and_the_machines_network_stays_as_it_was(yard):
    assert fetch(yard, PUBLIC_NAME) == FETCHED
    assert network_of(yard.machine) == yard.network_before


@pytest.mark.parametrize(
    "address", [GATEWAY_ADDRESS, layout.GATEWAY_NAMESERVER, networks.LINK_LOCAL_ADDRESS, networks.CLASHING_ADDRESS]
)
def test_loopback_link_local_and_the_sandboxs_own_addresses_lead_nowhere(yard, address):
    assert "urlopen error" in fetch(yard, address)


def test_a_node_has_no_way_out(yard):
    [kubelet] = [pid for pid, name in host.processes(yard.sandbox, "node-cpu-1").items() if name == "kubelet"]
    route = ["nsenter", f"--target={kubelet}", "--net", catalog.IPROUTE.program, "route", "get", PUBLIC_ADDRESS]
    assert "unreachable" in yard.run(*route, code=2).stderr


def test_the_machines_nameserver_is_not_asked_for_the_name_of_a_pod(yard):
    in_pod(yard, "import socket; socket.getfqdn('10.244.1.99'); socket.getfqdn('198.51.100.99')")
    eventually(lambda: "99.100.51.198.in-addr.arpa" in yard.machine.dns_log.read_text(), seconds=10)
    assert "244.10.in-addr.arpa" not in yard.machine.dns_log.read_text()


def test_the_setting_closes_and_opens_the_way_out_of_a_running_pod(yard):
    set_egress(yard, False)
    assert "unreachable" in fetch(yard, PUBLIC_ADDRESS)
    started = time.monotonic()
    assert "name resolution" in fetch(yard, PUBLIC_NAME)
    assert time.monotonic() - started < 4
    assert in_pod(yard, "import socket; print(socket.gethostbyname('kubernetes.default'))") == "10.96.0.1\n"
    set_egress(yard, True)
    assert fetch(yard, PUBLIC_NAME) == FETCHED


def test_a_stack_that_only_shares_the_sandbox_does_not_open_it(yard):
    set_egress(yard, False)
    yard.set_stack("guest", cluster={"sandbox": True, "platform": False})
    yard.mlyard("sandbox", "start", "--stack=guest")
    assert "unreachable" in fetch(yard, PUBLIC_ADDRESS)


def test_the_way_out_comes_back_after_slirp4netns_is_killed(yard):
    [pid] = [pid for pid, name in host.processes(yard.sandbox).items() if name == "slirp4netns"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: fetch(yard, PUBLIC_NAME) == FETCHED, seconds=30)


def test_a_slirp4netns_that_fails_is_reported_and_the_sandbox_goes_on(yard, tmp_path, monkeypatch):
    set_egress(yard, False)
    yard.write(tmp_path / "slirp4netns", BROKEN_PROGRAM).chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setitem(yard.env, "PATH", f"{tmp_path}:{yard.env['PATH']}")
        patch.setitem(yard.env, "MLYARD_CACHE", str(tmp_path / "cache"))
        assert "no interface today" in set_egress(yard, True).stderr
    # Waiting for a new node halts a sandbox whose daemons keep ending.
    yard.put(pool())
    set_egress(yard, True)
    assert fetch(yard, PUBLIC_NAME) == FETCHED
