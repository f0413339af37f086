"""What the specs of one stack may refer to."""

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path

from mlyard.repo import builds, programs
from mlyard.repo.problems import suggestion
from mlyard.spec.base import Target

_SETTING_OF = {"secret": "mlyard:secrets", "serviceAccount": "mlyard:serviceAccounts"}


@dataclasses.dataclass(frozen=True)
class References:
    stack: str
    root: Path
    folder: Path
    names: Mapping[str, Collection[str]]
    """The names of each target. A target that is missing here cannot be known, and is not checked."""
    excluded: Collection[tuple[str, str]] = ()
    has_files: bool = True

    def check(self, target: Target, value: str) -> None:
        if target in ("file", "build") and self.has_files:
            try:
                (self._check_file if target == "file" else self._check_build)(value)
            except (OSError, RuntimeError) as error:
                raise ValueError(f"cannot be read: {getattr(error, 'strerror', error)}") from None
        elif target in self.names and value not in self.names[target]:
            raise ValueError(self._explain(target, value))

    def _explain(self, target: Target, name: str) -> str:
        known = self.names[target]
        if target in _SETTING_OF:
            fix = suggestion(name, known, f"add it under {_SETTING_OF[target]} in the stack file")
            return f"stack {self.stack} has no {target} {name!r}; {fix}"
        if (target, name) in self.excluded:
            return f"stack {self.stack} leaves out the {target} {name!r}; add it to mlyard:include, or override this"
        return f"there is no {target} named {name!r}; {suggestion(name, known, '' if known else f'add a {target}')}"

    def _check_file(self, pattern: str) -> None:
        if pattern.partition("/")[0] == "..":
            raise ValueError(f"{pattern!r} is outside the spec's folder; move it in, or put it in the image")
        if not programs.matching_files(self.folder, pattern):
            beside = self._relative([*self.folder.glob("*.*"), *self.folder.glob("*/*.*")])
            raise ValueError(f"there is no file {pattern!r} beside the spec; {suggestion(pattern, beside, 'add it')}")

    def _check_build(self, path: str) -> None:
        context = (self.folder / path).resolve()
        if not context.is_relative_to(self.root):
            raise ValueError(f"{path!r} is outside the repository; move it in")
        if not (context / builds.DOCKERFILE).is_file():
            folders = self._relative([file.parent for file in self.folder.rglob(builds.DOCKERFILE)])
            raise ValueError(f"there is no Dockerfile in {path!r}; {suggestion(path, folders, 'add one')}")

    def _relative(self, paths: list[Path]) -> list[str]:
        return [path.relative_to(self.folder).as_posix() for path in paths]
