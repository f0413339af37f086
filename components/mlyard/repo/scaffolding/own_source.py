"""Name the source that this mlyard was installed from, in a form that another machine can install."""

import importlib.metadata
import json
import re
import urllib.parse
from pathlib import Path

from mlyard.content import git


def requirement() -> str:
    """Return a line for a requirements file. A bare name could be anyone's package on an index."""
    distribution = importlib.metadata.distribution("mlyard")
    source = json.loads(distribution.read_text("direct_url.json") or "{}")
    if not source:
        return f"mlyard=={distribution.version}"
    url, control = source["url"], source.get("vcs_info", {})
    if url.startswith("file:"):
        folder = Path(urllib.parse.unquote(urllib.parse.urlsplit(url).path))
        if pushed := _pushed(folder, control.get("commit_id", "HEAD")):
            return f"mlyard @ {pushed}"
    return f"mlyard @ {control['vcs']}+{url}@{control['commit_id']}" if control else f"mlyard @ {url}"


def _pushed(folder: Path, ref: str) -> str | None:
    """Return the Git URL of a checkout's commit, or None unless its `origin` is known to have that."""
    try:
        commit = git.run(folder, "rev-parse", "--verify", f"{ref}^{{commit}}").strip()
        # The folder may be a download that only lies inside some other repository.
        git.run(folder, "cat-file", "-e", f"{commit}:./pyproject.toml")
        branches = git.run(folder, "for-each-ref", "--contains", commit, "refs/remotes/origin")
        remote = _for_a_runner(git.run(folder, "config", "remote.origin.url").strip())
        inside = git.run(folder, "rev-parse", "--show-prefix").strip().rstrip("/")
    except git.GitError:
        return None
    if not (branches and remote):
        return None
    return f"git+{remote}@{commit}#subdirectory={inside}" if inside else f"git+{remote}@{commit}"


def _for_a_runner(remote: str) -> str | None:
    """Return a remote's URL without its login, or None if it is a folder. A runner has no SSH key, so it gets HTTPS."""
    if found := re.fullmatch(r"(https?|git)://(?:[^/]*@)?(.+)", remote):
        return f"{found[1]}://{found[2]}"
    if found := re.fullmatch(r"ssh://(?:[^/]*@)?([^/:]+)(?::\d+)?/(.+)", remote):
        return f"https://{found[1]}/{found[2]}"
    if found := re.fullmatch(r"(?:[^/:]*@)?([^/:]+):(?!//)/?(.+)", remote):
        return f"https://{found[1]}/{found[2]}"
    return None
