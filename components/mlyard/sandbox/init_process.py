"""Run as the sandbox's PID 1: `python -m mlyard.sandbox.init_process FOLDER LOCK_FD API_FD SEED_FD`.

It runs the control plane, the switch that joins the nodes, and the gateway through which pods reach the network.
"""

import os
import socket
import sys
import threading
from pathlib import Path

from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.cluster.workloads import pods
from mlyard.errors import MlyardError
from mlyard.model.settings import SANDBOX_CONTEXT
from mlyard.sandbox import cgroups, control_plane, gateway, layout, linux, relay, storage
from mlyard.sandbox.layout import Sandbox
from mlyard.sandbox.supervisor import Supervisor


def main(sandbox: Sandbox, lock: int, api_listener: int, seed_listener: int) -> None:
    for descriptor in (lock, api_listener, seed_listener):
        os.set_inheritable(descriptor, False)
    config = sandbox.read("config")
    cgroups.join(sandbox.cgroup, "hub")
    _leave_the_host()
    gateway.prepare()
    for descriptor, port in ((api_listener, layout.API_PORT), (seed_listener, layout.SEED_PORT)):
        threading.Thread(target=relay.serve, args=(socket.socket(fileno=descriptor), port), daemon=True).start()

    supervisor = Supervisor(sandbox)
    control_plane.make_credentials(sandbox, config["apiPort"])
    control_plane.start_api(sandbox, supervisor)
    if config["docker"]:
        supervisor.start("docker", *_machine(sandbox, "docker_engine", "host"))
    api = Api(SANDBOX_CONTEXT, str(sandbox.inner_kubeconfig))
    supervisor.wait_until(lambda: _prepare(api), every=0.25)
    sandbox.write("prepared", True)
    control_plane.start_controllers(sandbox, supervisor)
    threading.Thread(target=storage.serve, args=(api, sandbox.folder / "volumes"), daemon=True).start()

    started: set[str] = set()

    def follow_the_host() -> None:
        gateway.follow_request(sandbox, supervisor)
        for name, node in sandbox.read("nodes").items():
            if name not in started:
                started.add(name)
                supervisor.start(f"node-{name}", *_machine(sandbox, "node", _plug_in(node["number"]), name))

    supervisor.forever(follow_the_host)


def _leave_the_host() -> None:
    """Take a /run and a network of our own. Only image builds and the gateway go back to the host's network."""
    resolver = Path("/etc/resolv.conf").resolve()
    servers = resolver.read_bytes() if resolver.exists() else b""
    linux.mount_empty(Path("/run"))
    if resolver.is_relative_to("/run"):
        resolver.parent.mkdir(parents=True, exist_ok=True)
        resolver.write_bytes(servers)
    linux.ip(f"netns attach host {os.getpid()}")
    linux.unshare(linux.NETWORK_NAMESPACE)
    linux.ip(
        "link set lo up",
        # A bridge otherwise takes its address from its ports, and changes it as nodes join.
        "link add lan address 02:00:00:00:00:01 up type bridge",
        f"address add {layout.BRIDGE_ADDRESS}/24 dev lan",
    )
    linux.forward_packets()


def _plug_in(number: int) -> str:
    """Make a node's network namespace, wired to the switch, and return its name."""
    network = f"node{number}"
    linux.ip(
        f"netns add {network}",
        f"link add {network} master lan up type veth peer name eth0 netns {network}",
        f"route add {layout.pod_network(number)} via {layout.node_address(number)}",
        f"-n {network} link set lo up",
        f"-n {network} link set eth0 up",
        f"-n {network} address add {layout.node_address(number)}/24 dev eth0",
        f"-n {network} route add {layout.POD_NETWORK} via {layout.BRIDGE_ADDRESS}",
        f"-n {network} route add {layout.SERVICE_NETWORK} dev eth0",
    )
    gateway.route_pods_of(network)
    return network


def _machine(sandbox: Sandbox, module: str, network: str, *arguments: str) -> list[str]:
    python = [sys.executable, "-P", "-m", f"mlyard.sandbox.{module}", str(sandbox.folder), *arguments]
    return [*linux.in_network(network), *linux.ISOLATED, "--uts", "--ipc", *python]


def _prepare(api: Api) -> bool:
    """Do what must come before any controller or kubelet runs. Return False if the API is not up yet."""
    try:
        storage.create_classes(api)
        group = "rbac.authorization.k8s.io"
        logs_and_exec = {
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "kubelet-api"},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "system:kubelet-api-admin"},
            "subjects": [{"apiGroup": group, "kind": "User", "name": "kube-apiserver-kubelet-client"}],
        }
        api.create(logs_and_exec, exist_ok=True)
        _forget_the_last_boot(api)
    except MlyardError:
        return False
    return True


def _forget_the_last_boot(api: Api) -> None:
    """Record that the pods of the last boot are gone, as evictions, which cost a run no retry."""
    for node in api.list("Node"):
        # Until its plugin is back, a node would accept GPU pods and then fail them.
        no_gpus = {resources.GPU_RESOURCE: "0"} if resources.GPU_RESOURCE in node["status"]["allocatable"] else {}
        api.patch(node, {"status": {"allocatable": no_gpus, "nodeInfo": {"bootID": ""}}}, "status")
    for pod in api.list("Pod"):
        if not pods.has_ended(pod):
            evicted = {"type": "DisruptionTarget", "status": "True", "reason": "SandboxStopped"}
            api.patch(pod, {"status": {"phase": "Failed", "conditions": [evicted]}}, "status")
            api.delete(pod, gracePeriodSeconds=0)


if __name__ == "__main__":
    main(Sandbox(Path(sys.argv[1])), *map(int, sys.argv[2:]))
