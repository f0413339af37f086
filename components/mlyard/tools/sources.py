"""Get a program from its makers or from a package. Each way leaves it in the `bin` of a folder."""

import dataclasses
import hashlib
import http.client
import json
import os
import platform
import re
import shlex
import shutil
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from mlyard.errors import MlyardError
from mlyard.tools import cache, process

ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
OS = sys.platform
PINS = Path(__file__).with_name("checksums.json")

_ALGORITHM_BY_LENGTH = {40: "sha1", 64: "sha256", 128: "sha512"}
_TIMEOUT_SECONDS = 20


class UnavailableError(MlyardError):
    """A source cannot be used on this machine, so the next one gets its turn."""


class Source(Protocol):
    @property
    def title(self) -> str: ...

    def install(self, programs: Sequence[str], folder: Path) -> None: ...


@dataclasses.dataclass(frozen=True)
class Release:
    """Downloads files from the program's makers, and checks each against its pinned or else its published checksum."""

    url: str
    """An archive or a program. With `{program}` in it, one download for each program."""
    checksums: str = "{url}.sha256"
    title: str = "its release"

    def install(self, programs: Sequence[str], folder: Path) -> None:
        files = folder / "files"
        files.mkdir()
        for url, program in self.downloads(programs).items():
            download = folder / url.rpartition("/")[2]
            _verify(_fetch(url, download), _pinned().get(url) or self.published_checksum(url, folder))
            if download.name.endswith((".tar.gz", ".tgz")):
                with tarfile.open(download) as archive:
                    archive.extractall(files, filter="data")
                download.unlink()
            else:
                download.rename(files / program).chmod(0o755)
        for program in programs:
            (folder / "bin" / program).symlink_to(_find(program, files))

    def downloads(self, programs: Sequence[str]) -> dict[str, str]:
        """Return each URL, with a program that it holds."""
        return {self.url.format(program=each): each for each in programs}

    def published_checksum(self, url: str, scratch: Path) -> str:
        """Find it among `CHECKSUM  NAME` lines, or standing alone."""
        listing = _fetch(self.checksums.format(url=url), scratch / "checksums").read_text(errors="replace")
        name = url.rpartition("/")[2]
        line = re.search(rf"^([0-9a-f]+)(?:[ \t]+(?:\S*[/*])?{re.escape(name)})?[ \t\r]*$", listing, re.MULTILINE)
        if line is None or len(line[1]) not in _ALGORITHM_BY_LENGTH:
            raise UnavailableError(f"no checksum is published for {name}")
        return line[1]


@dataclasses.dataclass(frozen=True)
class Conda:
    packages: tuple[str, ...]
    unused: tuple[str, ...] = ()
    """Patterns for large programs that come along, and are deleted."""
    title: str = "conda-forge"

    def install(self, programs: Sequence[str], folder: Path) -> None:
        prefix = folder / "files"
        create = ("create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix", prefix)
        # The downloads are of no use afterwards, and several installs at once would wait for each other's lock.
        with tempfile.TemporaryDirectory(dir=folder) as downloads:
            process.run(needed("micromamba"), *create, "--root-prefix", downloads, *self.packages)
        _delete(self.unused, prefix)
        for program in programs:
            (folder / "bin" / program).symlink_to(prefix / "bin" / program)


@dataclasses.dataclass(frozen=True)
class Debian:
    """Unpacks Debian packages. Installing them would start their services."""

    packages: tuple[str, ...]
    called: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Programs that go by another name in the packages."""
    where_listed: tuple[str, ...] = ()
    """More packages, which only some releases of Debian have."""
    unused: tuple[str, ...] = ()
    """Patterns for large programs that come along, and are deleted."""
    title: str = "Debian's packages"

    def install(self, programs: Sequence[str], folder: Path) -> None:
        files = folder / "files"
        with tempfile.TemporaryDirectory(dir=folder) as downloads:
            self._download(Path(downloads))
            for package in Path(downloads).glob("*.deb"):
                process.run("dpkg-deb", "--extract", package, files)
        _delete(self.unused, files)
        libraries = [*files.glob("usr/lib/*-linux-gnu"), *files.glob("lib/*-linux-gnu")]
        variables = {"LD_LIBRARY_PATH": libraries, "XTABLES_LIBDIR": list(files.glob("usr/lib/*/xtables"))}
        joined = {name: os.pathsep.join(map(str, paths)) for name, paths in variables.items() if paths}
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in joined.items())
        for program in programs:
            real = _find(self.called.get(program, program), files)
            write_script(folder / "bin" / program, f'{exports}exec {shlex.quote(str(real))} "$@"')

    def _download(self, folder: Path) -> None:
        """Fetch the packages, and the dependencies that the machine lacks."""
        # All installs share one index, which takes longer to fetch and to read than most packages.
        index = cache.scratch() / "apt"
        places = (f"Dir::State::Lists={index}/lists", f"Dir::Cache={index}", f"Dir::Cache::Archives={folder}")
        settings = [f"--option={each}" for each in (*places, "Dir::Cache::pkgcache=pkgcache.bin", "Debug::NoLocking=1")]
        apt = (needed("apt-get"), "--yes", *settings)
        with cache.scratch_kept(), cache.locked(index.with_suffix(".lock")):
            for each in (index / "lists", folder):
                (each / "partial").mkdir(parents=True, exist_ok=True)
            process.run(*apt, "update")
            packages = list(self.packages)
            for name in self.where_listed:
                if name in process.run("apt-cache", *settings, "pkgnames", name).split():
                    packages.append(name)
            process.run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)


def needed(program: str) -> str:
    if path := shutil.which(program):
        return path
    raise UnavailableError(f"needs {program} on PATH")


def write_script(file: Path, body: str) -> None:
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)


def _delete(programs: Sequence[str], folder: Path) -> None:
    for pattern in programs:
        for file in list(folder.glob(f"**/*bin/{pattern}")):
            file.unlink()


def _find(program: str, folder: Path) -> Path:
    for file in sorted(folder.rglob(program)):
        if file.is_file() and os.access(file, os.X_OK) and "etc" not in file.relative_to(folder).parts:
            return file
    raise UnavailableError(f"it has no program called {program}")


def _fetch(url: str, file: Path) -> Path:
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, file.open("wb") as output:
            shutil.copyfileobj(response, output)
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"{url}: {getattr(error, 'reason', error)}") from None
    return file


def _pinned() -> dict[str, str]:
    """Return checksums by URL. Unlike a list beside the download, these also show that a release was replaced."""
    return dict(json.loads(PINS.read_text()))


def _verify(file: Path, checksum: str) -> None:
    with file.open("rb") as content:
        if hashlib.file_digest(content, _ALGORITHM_BY_LENGTH[len(checksum)]).hexdigest() != checksum:
            raise MlyardError(f"{file.name} does not match its checksum, so it was not installed. Try again.")
