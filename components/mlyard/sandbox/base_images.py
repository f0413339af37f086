"""Provide the few public images that a sandbox needs. They are copied if they can be reached, and else built."""

import dataclasses
import functools
import os
import ssl
import tarfile
from collections.abc import Callable, Collection
from pathlib import Path

from mlyard.model import images
from mlyard.sandbox import as_root
from mlyard.sandbox.layout import PAUSE
from mlyard.tools import cache, catalog, crane, process, progress
from mlyard.tools.sources import ARCH
from mlyard.tools.tool import Tool

PLATFORM = f"linux/{ARCH}"
ALWAYS = (PAUSE, images.REGISTRY, images.PYTHON, images.JOBSET, images.KUEUE)
ON_DEMAND = (images.BUSYBOX, images.KEDA, images.KEDA_ADAPTER)

_ADD_ONS = {
    images.JOBSET: (images.JOBSET_CHART, catalog.JOBSET),
    images.KUEUE: (images.KUEUE_CHART, catalog.KUEUE),
    images.KEDA: (images.KEDA_CHART, catalog.KEDA),
    images.KEDA_ADAPTER: (images.KEDA_CHART, catalog.KEDA_ADAPTER),
}
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@dataclasses.dataclass(frozen=True)
class _StandIn:
    layer: Callable[[], Path]
    """Builds the image's one layer, unless the cache has it."""
    settings: tuple[str, ...] = ()


def out_of_reach(references: Collection[str]) -> list[str]:
    """Return the images that cannot be copied from their registries, and so need a stand-in."""
    if cache.packages_only():
        return list(references)
    return [each for each in references if not _can_be_copied(each)]


def build(references: Collection[str]) -> None:
    """Have the cache hold the layers of these images' stand-ins."""
    with cache.scratch_kept():
        process.side_by_side([_stand_in(each).layer for each in references])


def provide(seed: str, references: Collection[str], stand_ins: Collection[str]) -> dict[str, str]:
    """Put the images into the seed registry, and return a replacement for each stand-in and for its chart."""
    places = {each: images.mirrored(each, seed) for each in references}

    def store(reference: str) -> None:
        if reference in stand_ins:
            _push(places[reference], _stand_in(reference))
        else:
            crane.copy(reference, places[reference], PLATFORM)

    title = f"Storing the sandbox's base images, {len(stand_ins)} of {len(references)} as stand-ins built here"
    with progress.stage(title if stand_ins else "Copying the sandbox's base images"):
        process.side_by_side([functools.partial(store, each) for each in references])
    charts = {chart: str(tool.install() / "chart") for image, (chart, tool) in _ADD_ONS.items() if image in stand_ins}
    return {each: places[each] for each in stand_ins} | charts


def _can_be_copied(reference: str) -> bool:
    try:
        return crane.exists(reference)
    except process.CommandError:
        return False


def _stand_in(reference: str) -> _StandIn:
    if reference in _ADD_ONS:
        tool = _ADD_ONS[reference][1]
        return _StandIn(functools.partial(_program_layer, tool), (f"--entrypoint=/{tool.programs[0]}", "--user=65532"))
    return {
        PAUSE: _StandIn(_busybox_layer, ("--entrypoint=/bin/busybox,sleep,inf", "--user=65535")),
        images.BUSYBOX: _StandIn(_busybox_layer),
        images.REGISTRY: _StandIn(_registry_layer, ("--entrypoint=/usr/bin/docker-registry",)),
        images.PYTHON: _StandIn(_python_layer, ("--cmd=python3", *_python_variables())),
    }[reference]


def _busybox_layer() -> Path:
    return _debian_layer("busybox", "--variant=extract", "--include=busybox-static")


def _registry_layer() -> Path:
    return _debian_layer("registry", "--variant=extract", "--include=docker-registry")


def _python_layer() -> Path:
    """Build on Debian's Python 3.11. It trusts what this machine trusts, so builds get through a package proxy."""
    bundle = ssl.get_default_verify_paths().cafile or _CERTIFICATES
    return _debian_layer(
        "python",
        "--variant=apt",
        "--include=python3,python3-pip,python-is-python3,ca-certificates,netbase",
        '--customize-hook=rm -rf "$1"/usr/share/locale/* "$1"/usr/share/info/*',
        '--customize-hook=rm "$1"/usr/lib/python3*/EXTERNALLY-MANAGED',
        f'--customize-hook=upload "{bundle}" {_CERTIFICATES}',
    )


def _python_variables() -> list[str]:
    variables = {
        "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE"), _CERTIFICATES),
        **{
            name: value
            for name, value in sorted(os.environ.items())
            if name.startswith("HF_HUB_") and "TOKEN" not in name
        },
    }
    return [f"--env={name}={value}" for name, value in variables.items()]


def _program_layer(tool: Tool) -> Path:
    def pack(folder: Path) -> None:
        program = tool.fetch() / "bin" / tool.programs[0]
        with tarfile.open(folder / "layer.tar.gz", "w:gz", compresslevel=1) as layer:
            layer.add(program, program.name, filter=lambda member: member.replace(mode=0o755, deep=False))

    return cache.once(f"images/{tool.name}-{tool.version}", pack) / "layer.tar.gz"


def _debian_layer(name: str, *options: str) -> Path:
    def bootstrap(folder: Path) -> None:
        program = catalog.MMDEBSTRAP.fetch() / "bin" / "mmdebstrap"
        # A file that is there stays the user's, although root fills it.
        (layer := folder / "layer.tar.gz").touch()
        variables = {**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        with progress.stage(f"Building a {name} image from Debian's packages"):
            # Its mounts then go with it, even if it is interrupted.
            as_root.run("unshare", "--mount", program, *options, "bookworm", layer, env=variables)

    return cache.once(f"images/{name}-bookworm", bootstrap) / "layer.tar.gz"


def _push(place: str, stand_in: _StandIn) -> None:
    process.run(catalog.CRANE.program, "append", "--new_layer", stand_in.layer(), "--new_tag", place)
    process.run(catalog.CRANE.program, "mutate", place, f"--set-platform={PLATFORM}", *stand_in.settings)
