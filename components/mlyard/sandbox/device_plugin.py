"""Offer simulated GPUs to a kubelet: `python -m mlyard.sandbox.device_plugin NODE COUNT SLICES`.

The arguments are the hardware: how many cards, and as JSON the MIG slices of each. Like NVIDIA's plugin, it reads the
file at `CONFIG_FILE` and speaks the kubelet's v1beta1 gRPC API. A container gets device IDs, and no device.
"""

import hashlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import grpc
import yaml

from mlyard.api import resources
from mlyard.tools import protobufs

FOLDER = Path("/var/lib/kubelet/device-plugins")
_REGISTERED = Path("/tmp/registered")

# The part of the kubelet's api.proto that is used here. On the wire, a map is a list of key and value pairs.
_MESSAGES = {
    "Empty": "",
    "RegisterRequest": "version endpoint resource_name",
    "Device": "ID health",
    "ListAndWatchResponse": "devices:Device",
    "ContainerAllocateRequest": "devices_ids:string",
    "AllocateRequest": "container_requests:ContainerAllocateRequest",
    "Variable": "key value",
    "ContainerAllocateResponse": "envs:Variable",
    "AllocateResponse": "container_responses:ContainerAllocateResponse",
}


_API = protobufs.classes("v1beta1", _MESSAGES)


def devices_by_resource(node: str, count: int, slices: dict[str, int], config: dict[str, Any]) -> dict[str, list[str]]:
    """List the devices. IDs stay the same across restarts, because the kubelet remembers which pod holds which."""
    if config.get("version") != "v1":
        raise SystemExit(f"unknown version of the configuration: {config.get('version')}")
    cards = [f"simulated-{hashlib.sha256(node.encode()).hexdigest()[:8]}-{index}" for index in range(count)]
    strategy = config.get("flags", {}).get("migStrategy", "none")
    offered = {resources.GPU_RESOURCE: [f"GPU-{card}" for card in cards]}
    if slices and strategy != "none":
        if strategy == "single" and len(slices) > 1:
            raise SystemExit("migStrategy single needs slices of one profile")
        offered = {
            resources.GPU_RESOURCE if strategy == "single" else resources.mig_resource(profile): [
                f"MIG-{card}-{profile}-{index}" for card in cards for index in range(each)
            ]
            for profile, each in slices.items()
        }
    slicing = config.get("sharing", {}).get("timeSlicing", {})
    for shared in slicing.get("resources", []):
        if shared["replicas"] < 2:
            raise SystemExit("the number of replicas must be at least 2")
        if devices := offered.pop(shared["name"], None):
            name = f"{shared['name']}.shared" if slicing.get("renameByDefault") else shared["name"]
            offered[name] = [f"{device}::{replica}" for device in devices for replica in range(shared["replicas"])]
    return offered


def _socket(resource: str) -> Path:
    return FOLDER / f"mlyard-{resource.partition('/')[2]}.sock"


def _serve(resource: str, devices: list[str]) -> grpc.Server:
    def list_and_watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        closed = threading.Event()
        context.add_callback(closed.set)
        yield _encode("ListAndWatchResponse", devices=[{"ID": each, "health": "Healthy"} for each in devices])
        closed.wait()

    def allocate(request: bytes, _: grpc.ServicerContext) -> bytes:
        containers = _API["AllocateRequest"].FromString(request).container_requests
        visible = (sorted({replica.partition("::")[0] for replica in each.devices_ids}) for each in containers)
        variables = [{"key": "NVIDIA_VISIBLE_DEVICES", "value": ",".join(each)} for each in visible]
        simulated = {"key": "MLYARD_SIMULATED_GPUS", "value": "true"}
        return _encode("AllocateResponse", container_responses=[{"envs": [each, simulated]} for each in variables])

    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: _encode("Empty")),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(futures.ThreadPoolExecutor(8), [handler])
    _socket(resource).unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{_socket(resource)}")
    server.start()
    return server


def _register(resource: str) -> None:
    # grpcio would send the socket's path as the authority, which the kubelet refuses.
    options = [("grpc.default_authority", "localhost")]
    request = _encode("RegisterRequest", version="v1beta1", endpoint=_socket(resource).name, resource_name=resource)
    with grpc.insecure_channel(f"unix:{FOLDER / 'kubelet.sock'}", options) as channel:
        register: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/v1beta1.Registration/Register")
        register(request, timeout=10)


def _encode(message: str, **fields: Any) -> bytes:
    return bytes(_API[message](**fields).SerializeToString())


def main(offered: dict[str, list[str]]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        # The kubelet dials back during registration, so serving comes first.
        servers = [_serve(resource, devices) for resource, devices in offered.items()]
        try:
            for resource, devices in offered.items():
                _register(resource)
                print(f"offering {len(devices)} simulated GPUs as {resource}")
            _REGISTERED.touch()
            # A kubelet that starts deletes every plugin's socket, and expects each to register anew.
            while all(_socket(resource).exists() for resource in offered):
                time.sleep(0.5)
        except grpc.RpcError as error:
            print(f"the kubelet does not answer yet: {error.code()}")
            time.sleep(1)
        finally:
            for server in servers:
                server.stop(None).wait()


if __name__ == "__main__":
    settings = yaml.safe_load(Path(os.environ["CONFIG_FILE"]).read_text())
    main(devices_by_resource(sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3]), settings))
