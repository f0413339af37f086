"""Build contexts, and the hashes that tag their images."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from mlyard.repo import dockerignore, documents

DOCKERFILE = "Dockerfile"
# These appear on one machine and not on another. Builders get only the files that were hashed.
_NEVER_SENT = frozenset([".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints"])


@dataclasses.dataclass(frozen=True)
class BuildContext:
    name: str
    files: Mapping[str, Path]
    args: Mapping[str, str]
    digest: str
    files_digest: str
    """The same without the arguments."""

    @classmethod
    def of(cls, name: str, files: Mapping[str, Path], args: Mapping[str, str]) -> "BuildContext":
        content = {"files": {path: _fingerprint(file) for path, file in files.items()}, "args": dict(args)}
        return cls(name, files, args, digest_of(content), digest_of(content["files"]))

    def tag(self, platform: str) -> str:
        return digest_of([self.digest, platform])[:16]


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def is_executable(file: Path) -> bool:
    """The one mode bit that Git keeps. The others depend on each machine's umask."""
    return bool(file.stat().st_mode & 0o100)


def read_context(folder: Path, args: Mapping[str, str]) -> BuildContext:
    """Hash the folder. Its image is named after it, or after its parent if it is called `docker`."""
    candidates = (folder / f"{DOCKERFILE}.dockerignore", folder / ".dockerignore")
    text = next((documents.decode(file.read_bytes(), "replace") for file in candidates if file.is_file()), "")
    files = dict(_walk(folder, "", dockerignore.Rules(text))) | {DOCKERFILE: (folder / DOCKERFILE).resolve()}
    for file in candidates:
        files.pop(file.name, None)
    name = folder.parent.name if folder.name == "docker" else folder.name
    return BuildContext.of(re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "image", files, args)


def _walk(folder: Path, prefix: str, rules: dockerignore.Rules) -> Iterator[tuple[str, Path]]:
    for entry in os.scandir(folder):
        path = prefix + entry.name
        if entry.name in _NEVER_SENT:
            continue
        if entry.is_dir(follow_symlinks=False):
            if rules.have_exceptions or not rules.ignore(path):
                yield from _walk(Path(entry), f"{path}/", rules)
        elif (entry.is_symlink() or entry.is_file()) and not rules.ignore(path):
            yield path, Path(entry)


def _fingerprint(file: Path) -> str:
    if file.is_symlink():
        return f"link:{file.readlink()}"
    with file.open("rb") as content:
        return ("exec:" if is_executable(file) else "file:") + hashlib.file_digest(content, "sha256").hexdigest()
