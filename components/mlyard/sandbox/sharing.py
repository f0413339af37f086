"""Show a sandbox's reconciler the folders of this machine that it needs.

Its pod mounts links in the sandbox's folder, so that the pod is the same wherever the folders are.
"""

from collections.abc import Mapping
from pathlib import Path

from mlyard.errors import MlyardError
from mlyard.sandbox import preflight
from mlyard.sandbox.layout import Sandbox


def share(sandbox: Sandbox, namespace: str, folders: Mapping[str, Path]) -> None:
    if preflight.uses_docker(sandbox):
        fix = "Set `inCluster: false` under mlyard:source, and run `mlyard reconcile` on this machine."
        raise MlyardError(f"A sandbox in Docker cannot reach the stack's state, so it can run no reconciler. {fix}")
    for name, folder in folders.items():
        link = links_of(sandbox, namespace) / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(folder)


def links_of(sandbox: Sandbox, namespace: str) -> Path:
    return sandbox.folder / "shared" / namespace
