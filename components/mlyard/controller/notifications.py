"""Tell a stack's webhook of a failed run. Its URL is a secret, so it is never logged."""

import base64
import html
import json
import logging
import math

import urllib3

from mlyard.api import Object, resources
from mlyard.cluster.api import Api
from mlyard.controller import records

_AGAIN_SECONDS = 30
_GIVE_UP_SECONDS = 6 * 3600

logger = logging.getLogger("mlyard")


def send(api: Api, run: Object) -> float:
    """Send the run's notice if one is due. Return the seconds until it must be tried again."""
    if not run.get("status", {}).get("toNotify"):
        return math.inf
    secret = api.get("Secret", resources.NOTIFY_SECRET, run["metadata"]["namespace"])
    if secret and (fault := _post(base64.b64decode(secret["data"]["url"]).decode().strip(), _notice(run))):
        logger.warning("%s: the webhook did not take the notice: %s", run["metadata"]["name"], fault)
        if resources.seconds_since(run["status"]["endedAt"]) < _GIVE_UP_SECONDS:
            return _AGAIN_SECONDS
    records.update(api, run, toNotify=None)
    return math.inf


def _notice(run: Object) -> Object:
    """Write the message. It holds none of the program's output, which may have secrets in it."""
    status, failure, labels = run["status"], run["status"].get("failure", {}), resources.labels_of(run)
    name, stack = run["spec"]["submission"], labels.get(resources.STACK)
    reason = f"{failure['task']}: {failure['cause']}" if failure else status["message"]
    return {
        # Chat services read <...> as a link or a mention.
        "text": html.escape(f"{name} failed on stack {stack} (run {run['spec']['runId']}): {reason}", quote=False),
        "id": f"{run['metadata']['uid']}-{status.get('retried', 0)}",
        "job": name,
        "stack": stack,
        "runId": run["spec"]["runId"],
        "owner": resources.annotations_of(run).get(resources.OWNER),
        "reason": reason,
    }


def _post(url: str, notice: Object) -> str | None:
    try:
        headers = {"Content-Type": "application/json"}
        with urllib3.PoolManager(retries=False, timeout=5) as pool:
            code = pool.request("POST", url, body=json.dumps(notice), headers=headers, preload_content=False).status
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        return type(error).__name__
    return None if code < 300 else f"HTTP {code}"
