"""Build an image with rootless Buildah in the workshop, and write it to an archive that crane can push."""

import re
from collections.abc import Callable
from pathlib import Path

from mlyard.content.builds import BuildContext
from mlyard.errors import MlyardError
from mlyard.infra.images import docker_cli, staging
from mlyard.model.settings import Images
from mlyard.tools import process
from mlyard.tools.workshop import Workshop

_STEP = re.compile(r"(?:\[\d+/\d+\] )?STEP (\d+/\d+): (.*)")
_REGISTRIES = "registries.conf"


def build(
    workshop: Workshop,
    context: BuildContext,
    settings: Images,
    scratch: Path,
    log: Path,
    on_step: Callable[[str], None],
) -> Path:
    """Return the archive, which is in `scratch`. That must be in the workshop's exchange folder."""
    # The workshop runs as another user on the sandbox.
    scratch.chmod(0o777)
    staging.stage(context, settings, scratch / "context")
    # Buildah would otherwise not look on Docker Hub for a short name such as `python:3.11`.
    registries = ['unqualified-search-registries = ["docker.io"]']
    registries += [f'[[registry]]\nlocation = "{each}"\ninsecure = true' for each in workshop.plain_http]
    (scratch / _REGISTRIES).write_text("\n".join(registries))
    saved = scratch / "saved.tar"
    # A pod cannot start containers of its own. Docker's format keeps SHELL and HEALTHCHECK, which OCI's drops.
    options = ["--isolation=chroot", "--format=docker", *docker_cli.options_of(context, settings)]
    options += [f"--registries-conf={scratch / _REGISTRIES}", f"--tag=docker-archive:{saved}:mlyard/{context.name}"]

    def on_line(line: str) -> None:
        if step := _STEP.match(line):
            on_step(f"step {step[1]}, {step[2]}")

    try:
        process.follow(*workshop.enter, "buildah", "build", *options, scratch / "context", log=log, on_line=on_line)
    except process.CommandError:
        # The log is in the pod, where nobody will look for it.
        raise MlyardError(f"Buildah ends with:\n{process.last_lines(log.read_text(encoding='utf-8'))}") from None
    on_step("compressing its layers")
    docker_cli.compress_layers(saved, scratch / "image.tar")
    saved.unlink()
    return scratch / "image.tar"
