"""Serve the gRPC API that Morphling's clients report to. A report counts only with its trial's password."""

import hmac
import re
from concurrent import futures

import grpc

from mlyard.api import Object, resources
from mlyard.api.experiments import Trial
from mlyard.cluster.api import Api
from mlyard.controller.decisions import trial_pods
from mlyard.tools import protobufs

_MOST_BYTES = 64 * 1024
# Field 3 is not in use.
_MESSAGES = protobufs.classes(
    "api.storage", {"KeyValue": "key value", "SaveResultRequest": "namespace trial_name unused results:KeyValue"}
)


def serve(api: Api, address: str = f"0.0.0.0:{resources.RESULT_PORT}") -> tuple[grpc.Server, int]:
    def save(raw: bytes, context: grpc.ServicerContext) -> bytes:
        request = _MESSAGES["SaveResultRequest"].FromString(raw)
        trial = _running_trial(api, request.namespace, request.trial_name)
        if trial is None:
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


def _running_trial(api: Api, namespace: str, given: str) -> Object | None:
    """Return the trial whose client was given this very name. One that 0.1.0 started was given no password."""
    name = given.partition(".")[0]
    if not all(re.fullmatch(r"[a-z0-9-]{1,63}", each) for each in (namespace, name)):
        return None
    for client in api.list("Pod", namespace, {resources.TRIAL: name, resources.TASK_ROLE: "client"}):
        env = client["spec"]["containers"][0].get("env", ())
        told = next((each.get("value", "") for each in env if each["name"] == trial_pods.TRIAL_NAME), "")
        if hmac.compare_digest(told.encode(), given.encode()) and (trial := api.get("Trial", name, namespace)):
            return None if Trial.parse(trial).status.has_ended else trial
    return None
