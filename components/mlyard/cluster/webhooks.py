"""Post to a stack's webhook. Its URL is a secret, so it is never logged."""

import base64
import html
import json

import urllib3

from mlyard.api import Object, resources
from mlyard.cluster.api import Api


def post(api: Api, namespace: str | None, text: str, fields: Object) -> str | None:
    """Post a notice, if the stack has a webhook. Return the fault if that does not take it."""
    if not (secret := api.get("Secret", resources.NOTIFY_SECRET, namespace)):
        return None
    url = base64.b64decode(secret["data"]["url"]).decode().strip()
    # Chat services read <...> as a link or a mention.
    body = json.dumps({"text": html.escape(text, quote=False), **fields})
    try:
        headers = {"Content-Type": "application/json"}
        with urllib3.PoolManager(retries=False, timeout=5) as pool:
            code = pool.request("POST", url, body=body, headers=headers, preload_content=False).status
    except (urllib3.exceptions.HTTPError, ValueError) as error:
        return type(error).__name__
    return None if code < 300 else f"HTTP {code}"
