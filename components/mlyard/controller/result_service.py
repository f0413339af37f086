"""Serve the gRPC API that Morphling's clients report to. It has no login, so it accepts only running trials."""

import re
from concurrent import futures

import grpc

from mlyard.api import Phase, resources
from mlyard.cluster.api import Api
from mlyard.tools import protobufs

_MOST_BYTES = 64 * 1024
# Field 3 is not in use.
_MESSAGES = protobufs.classes(
    "api.storage", {"KeyValue": "key value", "SaveResultRequest": "namespace trial_name unused results:KeyValue"}
)


def serve(api: Api, address: str = f"0.0.0.0:{resources.RESULT_PORT}") -> tuple[grpc.Server, int]:
    def save(raw: bytes, context: grpc.ServicerContext) -> bytes:
        request = _MESSAGES["SaveResultRequest"].FromString(raw)
        are_names = all(re.fullmatch(r"[a-z0-9-]{1,63}", each) for each in (request.namespace, request.trial_name))
        trial = api.get("Trial", request.trial_name, request.namespace) if are_names else None
        if trial is None or resources.phase_of(trial) is not Phase.RUNNING:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "no such trial is running")
        api.patch(trial, {"status": {"reported": {each.key: each.value for each in request.results}}}, "status")
        return b""

    method: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(save)
    handler = grpc.method_handlers_generic_handler("api.storage.DB", {"SaveResult": method})
    options = [("grpc.max_receive_message_length", _MOST_BYTES)]
    server = grpc.server(futures.ThreadPoolExecutor(2), [handler], options=options)
    port = server.add_insecure_port(address)
    server.start()
    return server, port
