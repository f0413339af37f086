"""Find where a run's folder is stored, so that it can be read once the run's pods have gone."""

import dataclasses
import posixpath
from typing import Self

from mlyard.api import Object
from mlyard.api.runs import Run

_VARIABLE = "MLYARD_RUN_DIR"
_LASTING_SOURCES = ("persistentVolumeClaim", "nfs", "hostPath")
# Volumes that no Volume spec describes have a generated name in the pod, and no spec may take such a name.
_GENERATED = "mlyard-"


@dataclasses.dataclass(frozen=True)
class Folder:
    """Locates a folder on a volume, with what a pod needs to reach it."""

    source: Object
    """The volume as a pod's spec gives it, less its name."""
    inside: str = ""
    """The folder's path from the volume's root."""
    volume: str | None = None
    """The Volume's name, unless the job mounts a claim or a host path directly."""
    path: str | None = None
    """The folder's path in the run's pods."""
    user: int | None = None
    group: int | None = None
    tolerations: list[Object] = dataclasses.field(default_factory=list)
    node: str | None = None
    """The node that has the folder, if it is a host path."""

    @classmethod
    def of_pod(cls, pod: Object, container: Object) -> Self | None:
        """Return the run's folder in this pod spec, or None if it has none that outlives the pod."""
        path = next((each.get("value") for each in container.get("env", ()) if each["name"] == _VARIABLE), None)
        if path is None:
            return None
        path = path.replace("$$", "$")
        around = [each for each in container.get("volumeMounts", ()) if path.startswith(f"{each['mountPath']}/")]
        if not around:
            return None
        mount = max(around, key=lambda each: len(each["mountPath"]))
        volume: Object = next((each for each in pod.get("volumes", ()) if each["name"] == mount["name"]), {})
        source = {kind: volume[kind] for kind in _LASTING_SOURCES if kind in volume}
        if not source:
            return None
        identity = pod.get("securityContext", {}) | container.get("securityContext", {})
        return cls(
            source=source,
            inside=posixpath.join(mount.get("subPath", ""), posixpath.relpath(path, mount["mountPath"])),
            volume=None if mount["name"].startswith(_GENERATED) else mount["name"],
            path=path,
            user=identity.get("runAsUser"),
            group=identity.get("runAsGroup"),
            tolerations=pod.get("tolerations", []),
        )

    @classmethod
    def of_run(cls, run: Run) -> Self | None:
        """Return the folder that the controller has recorded on a Run."""
        stored = run.status.folder
        if stored is None:
            return None
        # A newer controller may have stored more.
        return cls(**{each.name: stored[each.name] for each in dataclasses.fields(cls) if each.name in stored})

    def stored(self) -> Object:
        """Return the folder as a Run's status holds it."""
        return {key: value for key, value in dataclasses.asdict(self).items() if value is not None}
