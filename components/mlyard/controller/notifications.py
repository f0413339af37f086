"""Tell a stack's webhook of a failed run. Its URL is a secret, so it is never logged."""

import base64
import html
import json

import urllib3

from mlyard.api import Object, resources
from mlyard.api.runs import Run
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError


def send(api: Api, run: Run) -> None:
    """Post the run's notice, if its stack has a webhook. Raise MlyardError if that does not take it."""
    secret = api.get("Secret", resources.NOTIFY_SECRET, run.metadata.namespace)
    if secret and (fault := _post(base64.b64decode(secret["data"]["url"]).decode().strip(), _notice(run))):
        raise MlyardError(f"the webhook did not take the notice of its failure: {fault}")


def _notice(run: Run) -> Object:
    """Write the message. It holds none of the program's output, which may have secrets in it."""
    failure, stack = run.status.failure, run.metadata.labels.get(resources.STACK)
    reason = f"{failure.task}: {failure.cause}" if failure else run.status.message
    text = f"{run.spec.submission} failed on stack {stack} (run {run.spec.run_id}): {reason}"
    return {
        # Chat services read <...> as a link or a mention.
        "text": html.escape(text, quote=False),
        "id": f"{run.metadata.uid}-{run.status.retried}",
        "job": run.spec.submission,
        "stack": stack,
        "runId": run.spec.run_id,
        "owner": run.metadata.annotations.get(resources.OWNER),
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
