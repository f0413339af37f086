"""Describe a build context, and compute the hash that tags its image."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from mlyard.content import git, trees
from mlyard.text import decode

DOCKERFILE = "Dockerfile"


@dataclasses.dataclass(frozen=True)
class BuildContext:
    name: str
    files: Mapping[str, Path]
    """Builders get only these files, which are the ones that were hashed."""
    args: Mapping[str, str]
    digest: str
    files_digest: str
    """The same without the arguments."""
    target: str | None = None
    texts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The files that mlyard writes, for an image that has no Dockerfile of its own."""
    folder: Path | None = dataclasses.field(default=None, compare=False)
    sources: tuple[trees.File, ...] = dataclasses.field(default=(), compare=False)
    """The repository's files that it is made from."""
    fingerprints: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @classmethod
    def of(
        cls, name: str, files: Mapping[str, Path], args: Mapping[str, str], target: str | None = None
    ) -> "BuildContext":
        fingerprints = {path: _fingerprint(file) for path, file in files.items()}
        return cls(name, files, {}, "", digest_of(fingerprints), target, fingerprints=fingerprints).with_args(args)

    def with_args(self, args: Mapping[str, str]) -> "BuildContext":
        """Return the context for other build arguments, without reading its files again."""
        content: dict[str, object] = {"files": self.fingerprints, "args": dict(args)}
        if self.target:
            content["target"] = self.target
        return dataclasses.replace(self, args=args, digest=digest_of(content))

    def tag(self, platform: str) -> str:
        return digest_of([self.digest, platform])[:16]

    @property
    def dockerfile(self) -> str:
        return self.texts.get(DOCKERFILE) or decode(self.files[DOCKERFILE].read_bytes(), "replace")


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def is_executable(file: Path) -> bool:
    """Read the one mode bit that Git keeps. The others depend on each machine's umask."""
    return bool(file.stat().st_mode & 0o100)


def as_image_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "image"


def read_context(folder: Path, args: Mapping[str, str]) -> BuildContext:
    """Hash a folder on its own, as Git sees it."""
    # That module makes this one's class.
    from mlyard.content import contexts

    folder = folder.resolve()
    context, _ = contexts.read(trees.tree_of(folder, git.History(folder)), contexts.Request(folder))
    name = folder.parent.name if folder.name == "docker" else folder.name
    return dataclasses.replace(context, name=as_image_name(name)).with_args(args)


def _fingerprint(file: Path) -> str:
    if file.is_symlink():
        return f"link:{file.readlink()}"
    with file.open("rb") as content:
        return ("exec:" if is_executable(file) else "file:") + hashlib.file_digest(content, "sha256").hexdigest()
