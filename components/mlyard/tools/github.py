"""Comment on the pull request that a GitHub Actions job runs for."""

import http.client
import itertools
import json
import os
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from mlyard.errors import MlyardError

MARKER = "<!-- mlyard diff -->\n"
_PAGE = 100
_TIMEOUT_SECONDS = 30


def variable(name: str) -> str:
    if value := os.environ.get(name):
        return value
    raise MlyardError(f"{name} is not set. This command is a step of the pull request workflow.")


def keep_one_comment(markdown: str) -> str:
    """Replace the earlier comment, or write the first. Return its URL."""
    event = json.loads(Path(variable("GITHUB_EVENT_PATH")).read_bytes())
    if "pull_request" not in event:
        raise MlyardError("This job does not run for a pull request, so there is nothing to comment on.")
    comments, body = f"issues/{int(event['pull_request']['number'])}/comments", {"body": MARKER + markdown}
    for page in itertools.count(1):
        listed = _call("GET", f"{comments}?per_page={_PAGE}&page={page}")
        for each in listed:
            # Anyone can write the marker, so it counts only from a bot.
            if (each.get("user") or {}).get("type") == "Bot" and (each.get("body") or "").startswith(MARKER.strip()):
                return str(_call("PATCH", f"issues/comments/{int(each['id'])}", body)["html_url"])
        if len(listed) < _PAGE:
            break
    return str(_call("POST", comments, body)["html_url"])


def _call(method: str, path: str, body: object = None) -> Any:
    url = f"{variable('GITHUB_API_URL')}/repos/{variable('GITHUB_REPOSITORY')}/{path}"
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {variable('GITHUB_TOKEN')}")
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        fix = " Give the job `pull-requests: write`." if error.code in (403, 404) else ""
        raise MlyardError(f"GitHub answers {method} {path} with {error.code} {error.reason}.{fix}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise MlyardError(f"GitHub does not answer: {getattr(error, 'reason', error)}") from None
