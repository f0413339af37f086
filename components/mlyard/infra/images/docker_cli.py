"""Build an image with the `docker` command, and write it to an archive that crane can push."""

import json
import os
import re
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

from isal import igzip

from mlyard.content.builds import BuildContext
from mlyard.errors import MlyardError
from mlyard.infra.images import staging
from mlyard.model.settings import Images
from mlyard.tools import process

# Docker keeps these arguments out of the image and of its cache keys.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy")
# BuildKit prints `#7 [2/4] RUN ...`, and the older builder `Step 2/4 : RUN ...`.
_STEP = re.compile(r"(?:#\d+ \[(?:\S+ +)?|Step ) *(\d+/\d+)(?:\]| :) (.*)")
# Docker's containerd store saves layers compressed.
_GZIP_OR_ZSTD = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_BUFFER_BYTES = 2**20


def build(
    context: BuildContext, settings: Images, tag: str, scratch: Path, log: Path, on_step: Callable[[str], None]
) -> Path:
    """Return the archive, which is in `scratch`."""
    docker = os.environ.get("MLYARD_DOCKER", "docker")
    options = [f"--tag={tag}", *options_of(context, settings)]
    options += [f"--network={settings.network}"] if settings.network else []
    options += [f"--build-arg={name}" for name in os.environ if name.lower() in _PROXY_VARIABLES]

    def on_line(line: str) -> None:
        if step := _STEP.match(line):
            on_step(f"step {step[1]}, {step[2]}")

    staging.stage(context, settings, scratch / "context")
    variables = {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDKIT_PROGRESS": "plain"}
    process.follow(docker, "build", *options, scratch / "context", log=log, on_line=on_line, env=variables)
    on_step("compressing its layers")
    process.run(docker, "save", "--output", scratch / "saved.tar", tag)
    compress_layers(scratch / "saved.tar", scratch / "image.tar")
    (scratch / "saved.tar").unlink()
    return scratch / "image.tar"


def options_of(context: BuildContext, settings: Images) -> list[str]:
    """Return the options that say what to build. Buildah takes the same ones."""
    options = [f"--platform={settings.platform}"]
    options += [f"--target={context.target}"] if context.target else []
    return options + [f"--build-arg={name}={value}" for name, value in context.args.items()]


def compress_layers(saved: Path, target: Path) -> None:
    """Copy an archive of `docker save`, with its layers as gzip. crane would compress each twice, and far slower."""
    part = target.with_suffix(".part")
    with tarfile.open(saved) as source, tarfile.open(target, "w") as copy:
        [manifest] = json.load(_open(source, "manifest.json"))
        for name in dict.fromkeys(["manifest.json", manifest["Config"], *manifest["Layers"]]):
            with part.open("wb") as file:
                if name in manifest["Layers"] and not _open(source, name).read(4).startswith(_GZIP_OR_ZSTD):
                    # Without a name or a time in its header, a layer has one digest in every image that shares it.
                    with igzip.IGzipFile(filename="", mode="wb", fileobj=file, mtime=0) as compressing:
                        shutil.copyfileobj(_open(source, name), compressing, _BUFFER_BYTES)
                else:
                    shutil.copyfileobj(_open(source, name), file, _BUFFER_BYTES)
            copy.add(part, name)
    part.unlink()


def _open(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    if content := archive.extractfile(name):
        return content
    raise MlyardError(f"`docker save` wrote no file {name}")
