"""A device plugin for simulated GPUs: `python -m mlyard.sandbox.device_plugin NODE COUNT`.

It speaks the kubelet's v1beta1 gRPC API as NVIDIA's plugin does. A container gets device IDs, and no device.
"""

import hashlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

from mlyard.spec import resources

FOLDER = Path("/var/lib/kubelet/device-plugins")
_SOCKET = "mlyard-simulated-gpu.sock"
_REGISTERED = Path("/tmp/registered")

# The part of the kubelet's api.proto that is used here: each message's fields in order, from number 1.
# `name:Type` is a list of that type. On the wire, a map is a list of key and value pairs.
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


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="deviceplugin.proto", package="v1beta1", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields.split(), 1):
            field_name, _, item = declaration.partition(":")
            field = message.field.add(
                name=field_name, number=number, label="LABEL_REPEATED" if item else "LABEL_OPTIONAL"
            )
            field.type = field.TYPE_MESSAGE if item in _MESSAGES else field.TYPE_STRING
            if item in _MESSAGES:
                field.type_name = f".v1beta1.{item}"
    return {name.removeprefix("v1beta1."): cls for name, cls in message_factory.GetMessages([file]).items()}


_API = _message_classes()


def device_ids(node: str, count: int) -> list[str]:
    """IDs stay the same across restarts, because the kubelet remembers which pod holds which."""
    return [f"GPU-simulated-{hashlib.sha256(node.encode()).hexdigest()[:8]}-{index}" for index in range(count)]


def _serve(devices: list[str]) -> grpc.Server:
    def list_and_watch(_: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        closed = threading.Event()
        context.add_callback(closed.set)
        yield _encode("ListAndWatchResponse", devices=[{"ID": each, "health": "Healthy"} for each in devices])
        closed.wait()

    def allocate(request: bytes, _: grpc.ServicerContext) -> bytes:
        containers = _API["AllocateRequest"].FromString(request).container_requests
        variables = [{"key": "NVIDIA_VISIBLE_DEVICES", "value": ",".join(each.devices_ids)} for each in containers]
        simulated = {"key": "MLYARD_SIMULATED_GPUS", "value": "true"}
        return _encode("AllocateResponse", container_responses=[{"envs": [each, simulated]} for each in variables])

    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: _encode("Empty")),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(futures.ThreadPoolExecutor(8), [handler])
    (FOLDER / _SOCKET).unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{FOLDER / _SOCKET}")
    server.start()
    return server


def _register() -> None:
    # grpcio would send the socket's path as the authority, which the kubelet refuses.
    options = [("grpc.default_authority", "localhost")]
    request = _encode("RegisterRequest", version="v1beta1", endpoint=_SOCKET, resource_name=resources.GPU_RESOURCE)
    with grpc.insecure_channel(f"unix:{FOLDER / 'kubelet.sock'}", options) as channel:
        register: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/v1beta1.Registration/Register")
        register(request, timeout=10)


def _encode(message: str, **fields: Any) -> bytes:
    return bytes(_API[message](**fields).SerializeToString())


def main(node: str, count: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while True:
        # The kubelet dials back during registration, so serving comes first.
        server = _serve(device_ids(node, count))
        try:
            _register()
            print(f"offering {count} simulated GPUs")
            _REGISTERED.touch()
            # A kubelet that starts deletes every plugin's socket, and expects each to register anew.
            while (FOLDER / _SOCKET).exists():
                time.sleep(0.5)
        except grpc.RpcError as error:
            print(f"the kubelet does not answer yet: {error.code()}")
            time.sleep(1)
        finally:
            server.stop(None).wait()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
