"""Set the status of a commit on GitHub, GitLab or Gitea."""

import ssl
import urllib.parse
from typing import Literal

from mlyard.model.source import Source
from mlyard.text import shortened
from mlyard.tools.git_host import Api

State = Literal["pending", "success", "failure"]

# GitHub refuses a description of over 140 characters.
_LONGEST_DESCRIPTION = 139
_NAMES = {"github": "GitHub", "gitlab": "GitLab", "gitea": "Gitea"}
_API_PATHS = {"github": "/api/v3", "gitlab": "/api/v4", "gitea": "/api/v1"}
_GITLABS_STATES = {"pending": "running", "success": "success", "failure": "failed"}
_RIGHTS = {
    "github": "Let the token write commit statuses.",
    "gitlab": "Give the token the `api` scope, and a role that may merge to the branch.",
    "gitea": "Give the token the `write:repository` scope.",
}


def post(source: Source, token: str, commit: str, name: str, state: State, description: str) -> None:
    """Do nothing for a host that is not known to take statuses."""
    if not (host := source.status_host):
        return
    tls = ssl.create_default_context()
    if source.certificate:
        tls.load_verify_locations(cadata=source.certificate)
    url = (source.api or _usual_api(source, host)).rstrip("/")
    api = Api(_NAMES[host], url, token, dict.fromkeys((401, 403, 404), _RIGHTS[host]), tls=tls)
    # A server may be in a folder of its site, which is then in both URLs.
    folder = urllib.parse.urlsplit(url).path.removesuffix(_API_PATHS[host])
    project = source.url.path.removeprefix(f"{folder}/").strip("/").removesuffix(".git")
    # GitHub also refuses characters of four bytes, such as emoji.
    said = shortened("".join(each for each in description if ord(each) < 0x10000), _LONGEST_DESCRIPTION)
    if host == "gitlab":
        body = {"name": name, "state": _GITLABS_STATES[state], "description": said, "ref": source.branch}
        api.call("POST", f"projects/{urllib.parse.quote(project, safe='')}/statuses/{commit}", body)
    else:
        api.call("POST", f"repos/{project}/statuses/{commit}", {"context": name, "state": state, "description": said})


def _usual_api(source: Source, host: str) -> str:
    url = source.url
    if url.hostname == "github.com":
        return "https://api.github.com"
    site = f"https://{url.hostname}" if source.is_over_ssh else f"{url.scheme}://{url.netloc}"
    return site + _API_PATHS[host]
