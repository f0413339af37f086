"""Read what Pulumi's state says that a stack has deployed."""

import dataclasses
import functools
import json
import os
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mlyard.api import Key, Object, resources
from mlyard.content import builds
from mlyard.impact.summaries import Summary
from mlyard.infra.names import OURS
from mlyard.resolved import Stack
from mlyard.tools import catalog, process

_RELEASE = "kubernetes:helm.sh/v3:Release"
SUMMARY = "outline"
"""The output in which a component keeps its spec's summary."""

_SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"


class Recorded(NamedTuple):
    urn: str
    declared: Object
    seen: Object
    """The live object as it was when Pulumi last wrote or read it."""


@dataclasses.dataclass(frozen=True)
class State:
    export: Object = dataclasses.field(default_factory=dict, repr=False)
    """As `pulumi stack export` prints it."""

    @classmethod
    def read(
        cls, stack: Stack, env: Mapping[str, str] | None = None, *, full_name: str = "", secrets: bool = False
    ) -> "State":
        """Read the state from the backend that `env`, or else this process, points at."""
        backend = (env or {}).get("PULUMI_BACKEND_URL") or os.environ.get("PULUMI_BACKEND_URL", "")
        folder = local_stacks(stack, backend)
        if folder and not secrets and (file := folder / stack.project / f"{stack.name}.json").exists():
            saved = json.loads(file.read_bytes())
            return cls({"version": saved["version"], "deployment": saved["checkpoint"].get("latest") or {}})
        command = ["stack", "export", "--non-interactive", "--stack", full_name or stack.name]
        if secrets:
            command.append("--show-secrets")
        text = process.run(catalog.PULUMI.program, *command, env=env, cwd=stack.root)
        return cls(json.loads(text, object_hook=_revealed if secrets else None))

    @functools.cached_property
    def _ours(self) -> list[Object]:
        return [each for each in self._deployment.get("resources") or () if OURS in each["urn"]]

    @property
    def _deployment(self) -> Object:
        return self.export.get("deployment") or {}

    @property
    def revision(self) -> str:
        """A hash that changes whenever Pulumi saves the state."""
        changed = [(each["urn"], each.get("modified")) for each in self._deployment.get("resources") or ()]
        return builds.digest_of([self._deployment.get("manifest"), changed])

    @property
    def urns(self) -> list[str]:
        return [each["urn"] for each in self._ours]

    @property
    def secrets_provider(self) -> str | None:
        """What encrypts its secrets: `passphrase`, `cloud` for a KMS, or `service` for Pulumi Cloud."""
        return (self._deployment.get("secrets_providers") or {}).get("type")

    @functools.cached_property
    def objects(self) -> dict[Key, Recorded]:
        declared = (each for each in self._ours if "metadata" in each.get("inputs", {}))
        return {
            resources.key_of(each["inputs"]): Recorded(each["urn"], each["inputs"], each.get("outputs") or {})
            for each in declared
            if resources.STACK in resources.labels_of(each["inputs"])
        }

    @property
    def releases(self) -> dict[str, Recorded]:
        found = (each for each in self._ours if each["type"] == _RELEASE)
        return {each["inputs"]["name"]: Recorded(each["urn"], each["inputs"], each["outputs"]) for each in found}

    @property
    def summaries(self) -> dict[str, Summary]:
        """By the name of the spec. The stack's own is under the empty name."""
        kept = (each["outputs"][SUMMARY] for each in self._ours if SUMMARY in each.get("outputs", {}))
        return {name: summary for text in kept for name, summary in json.loads(text).items()}

    @property
    def pending(self) -> dict[str, str]:
        """What Pulumi was doing to each URN when it was cut off."""
        return {each["resource"]["urn"]: each["type"] for each in self._deployment.get("pending_operations") or ()}

    def without_ours(self) -> Object:
        """Return an export in which mlyard has deployed nothing."""
        others = [each for each in self._deployment.get("resources") or () if OURS not in each["urn"]]
        operations = self._deployment.get("pending_operations") or ()
        pending = [each for each in operations if OURS not in each["resource"]["urn"]]
        return self.export | {"deployment": self._deployment | {"resources": others, "pending_operations": pending}}


def local_stacks(stack: Stack, backend: str) -> Path | None:
    """Return the folder in which a `file://` backend keeps its stacks, or None for any other backend."""
    url = urllib.parse.urlsplit(backend)
    return stack.root / Path(url.netloc + url.path, ".pulumi/stacks").expanduser() if url.scheme == "file" else None


def _revealed(value: Object) -> Any:
    return json.loads(value["plaintext"]) if _SECRET_SIGNATURE in value and "plaintext" in value else value
