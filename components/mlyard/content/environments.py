"""Write the build context of an image that has no Dockerfile: `image: {python: ..., requirements: ...}`."""

from pathlib import Path

from mlyard.content import builds, omissions, trees
from mlyard.content.builds import DOCKERFILE, BuildContext
from mlyard.content.omissions import Finding
from mlyard.content.requirements import CONSTRAINTS, REQUIREMENTS, Requirements
from mlyard.model import Environment

# One repository holds them all, so that specs with the same requirements share an image.
IMAGE_NAME = "mlyard-environment"

_FOLDER = "/opt/mlyard/requirements"
# A base such as Ubuntu marks its Python as managed by the system, which pip then refuses to change.
_PIP = "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir"
_WITH_TOOL = "PYTHONPATH=/tmp/tool python3 -m"
_INSTALL = {
    None: [f"{_PIP} --requirement {REQUIREMENTS} --constraint {CONSTRAINTS}"],
    "uv.lock": [
        f"{_PIP} --target /tmp/tool 'uv>=0.9,<1'",
        "export UV_NO_CACHE=1 UV_PYTHON=python3",
        # This format keeps the address of each file, and so a project's own indexes.
        "/tmp/tool/bin/uv export --quiet --frozen --no-dev --no-emit-local --output-file /tmp/tool/pylock.toml",
        "/tmp/tool/bin/uv pip install --system --break-system-packages --requirements /tmp/tool/pylock.toml",
    ],
    "poetry.lock": [
        f"{_PIP} --target /tmp/tool 'poetry>=2,<3' poetry-plugin-export",
        f"{_WITH_TOOL} poetry export --without-hashes --output /tmp/tool/locked.txt",
        f"{_PIP} --no-deps --requirement /tmp/tool/locked.txt",
    ],
}


def read(tree: trees.Tree, root: Path, image: Environment) -> tuple[BuildContext, list[Finding]]:
    """Return the context, and what is wrong with it. `requirements` is relative to `root`."""
    steps = [f"FROM {image.base_image}"]
    if image.packages:
        packages = " ".join(image.packages)
        install = f"DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends {packages}"
        steps += ["USER root", f"RUN apt-get update && {install} && rm -rf /var/lib/apt/lists/*"]
    texts: dict[str, str] = {}
    files: dict[str, trees.File] = {}
    sources: list[trees.File] = []
    if image.requirements:
        wanted = Requirements(tree, root, image.requirements)
        texts = {name: "".join(f"{line}\n" for line in lines) for name, lines in wanted.lines.items()}
        files, sources = wanted.files, wanted.sources
        commands = [f"cd {_FOLDER}", *_INSTALL[wanted.lock], "rm -rf /tmp/tool"]
        steps += [f"COPY . {_FOLDER}", f"RUN {' && '.join(commands)}"]
    findings = list(omissions.incomplete(files))
    files = {name: file for name, file in files.items() if file.mode != trees.SUBMODULE}
    # The Dockerfile stays out of the hash, so that a release of mlyard that words it differently reruns nothing.
    digest = builds.digest_of([image.base_image, image.packages, texts, trees.blobs(files)])
    texts[DOCKERFILE] = "\n".join(steps) + "\n"
    paths = trees.clean_copies(files)
    context = BuildContext(IMAGE_NAME, paths, {}, digest, digest, texts=texts, folder=root, sources=tuple(sources))
    return context, findings
