"""Fill the folder that a builder gets with exactly the files that were hashed, and replace its base images."""

import re
import shutil
from pathlib import Path

from mlyard.content import builds
from mlyard.model import images
from mlyard.model.settings import Images
from mlyard.tools import cache

_ARG = re.compile(r"\s*ARG\s+(\w+)(?:=(\S*))?", re.IGNORECASE)
_FROM = re.compile(r"\s*FROM\s+(?:--\S+\s+)*(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE)
_COPY_FROM = re.compile(r"\s*COPY\s+(?:--\S+\s+)*--from=(\S+)()", re.IGNORECASE)


def stage(context: builds.BuildContext, settings: Images, folder: Path) -> None:
    """Fill the folder. Modes are reduced to what Git keeps, so that every machine builds from the same input."""
    cache.empty(folder)
    for name, source in context.files.items():
        copy = folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy, follow_symlinks=False)
        if not source.is_symlink():
            copy.chmod(0o755 if builds.is_executable(source) else 0o644)
        for parent in Path(name).parents:
            (folder / parent).chmod(0o755)
    dockerfile = with_replacements(context.dockerfile, dict(context.args), settings)
    for name, text in {**context.texts, builds.DOCKERFILE: dockerfile}.items():
        (folder / name).write_text(text, encoding="utf-8")
        if name in context.texts:
            (folder / name).chmod(0o644)


def with_replacements(dockerfile: str, args: dict[str, str], settings: Images) -> str:
    """Rewrite each `FROM` and `COPY --from` that names a replaced image, directly or through an `ARG`."""
    stages: set[str] = set()
    lines = []
    for line in dockerfile.splitlines(keepends=True):
        if declared := _ARG.match(line):
            args = {declared[1]: (declared[2] or "").strip("\"'")} | args
        elif use := _FROM.match(line) or _COPY_FROM.match(line):
            reference = re.sub(r"\$\{?(\w+)\}?", lambda name, known=args: known.get(name[1], name[0]), use[1])
            is_image = reference.lower() not in {*stages, "scratch"} and not reference.isdigit()
            if is_image and (new := images.replacement(reference, settings)):
                line = line[: use.start(1)] + new + line[use.end(1) :]
            stages.add((use[2] or "").lower())
        lines.append(line)
    return "".join(lines)
