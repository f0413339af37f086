"""Gather a project's Python requirements into files that an image build can install without the project."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from mlyard.content import trees
from mlyard.content.trees import File, Tree
from mlyard.text import decode

REQUIREMENTS, CONSTRAINTS, PYPROJECT = "requirements.txt", "constraints.txt", "pyproject.toml"
LOCKS = ("uv.lock", "poetry.lock")

_INCLUDE = re.compile(r"(--requirement|--constraint|-r|-c)[\s=]*+(?!\w+://)(.+)")
_FIND_LINKS = re.compile(r"(?:--find-links|-f)[\s=]*+(?!\w+://)(.+)")
_LOCAL_PATH = re.compile(
    r"(?:(?:--editable|-e)[\s=]*+)?(?:file:)?"
    r"(?P<path>\.[^\s\[;]*|\w[\w.+-]*(?:/[^\s\[;]*|\.whl|\.tar\.gz))(?:\[(?P<extras>.*?)\])?\s*(?P<marker>;.*)?"
)


class Requirements:
    """Reads a requirements file with those that it includes, or a pyproject.toml. Raises ValueError for a fault."""

    def __init__(self, tree: Tree, root: Path, name: str) -> None:
        """`root` is the folder in which pip would be run."""
        self._tree, self._root = tree, root
        self.lines: dict[str, list[str]] = {REQUIREMENTS: [], CONSTRAINTS: []}
        """The lines of the two files that pip is given. Comments are left out, so editing one builds nothing."""
        self.files: dict[str, File] = {}
        """The files that the build needs as they are, by their names in its context."""
        self.lock: str | None = None
        self.sources: list[File] = []
        """Every file that was read."""
        path = root / name
        if path.name in (PYPROJECT, *LOCKS):
            self._add_project(path.with_name(PYPROJECT))
        elif path.suffix in (".yml", ".yaml", ".py", ".lock", ".toml", ".cfg") and path.stem != "requirements":
            raise ValueError(f"pip cannot read {name}; give a requirements file or a {PYPROJECT}, or use a Dockerfile")
        else:
            self._add_file(path, REQUIREMENTS)

    def _add_project(self, pyproject: Path) -> None:
        self.lock = next((name for name in LOCKS if self._tree.file(pyproject.resolve().with_name(name))), None)
        if self.lock:
            self.files |= {name: self._file(pyproject.with_name(name)) for name in (PYPROJECT, self.lock)}
        else:
            self.lines[REQUIREMENTS] += self._dependencies(pyproject, [])

    def _add_file(self, path: Path, into: str) -> None:
        if self._tree.file(path.resolve()) in self.sources:
            return
        text = re.sub(r"(^|\s)#.*", "", self._text(path), flags=re.MULTILINE)
        for line in filter(None, map(str.strip, text.replace("\\\n", " ").splitlines())):
            if found := _INCLUDE.fullmatch(line):
                self._add_file(path.parent / found[2], CONSTRAINTS if found[1] in ("-c", "--constraint") else into)
            elif found := _FIND_LINKS.fullmatch(line):
                self.lines[into].append(f"--find-links {self._copied(self._root / found[1])}")
            elif found := _LOCAL_PATH.fullmatch(line):
                self.lines[into] += self._of_local_path(found)
            else:
                self.lines[into].append(line)

    def _of_local_path(self, found: re.Match[str]) -> list[str]:
        path, extras = (self._root / found["path"]).resolve(), re.findall(r"[\w.-]+", found["extras"] or "")
        if path != self._root.resolve():
            listed = f"[{','.join(extras)}]" if extras else ""
            return [f"{self._copied(path)}{listed} {found['marker'] or ''}".strip()]
        # The project itself comes as code, so that editing it builds no image. Only what it needs is installed.
        if self._tree.file(path / PYPROJECT) and "project" in self._toml(path / PYPROJECT):
            return self._dependencies(path / PYPROJECT, extras, must_be_listed=False)
        return []

    def _dependencies(self, pyproject: Path, extras: list[str], *, must_be_listed: bool = True) -> list[str]:
        project = self._toml(pyproject).get("project")
        if must_be_listed and (not isinstance(project, dict) or "dependencies" in project.get("dynamic", ())):
            fix = f"commit its {' or '.join(LOCKS)}, or name a requirements file"
            raise ValueError(f"{PYPROJECT} lists no dependencies under [project]; {fix}")
        assert isinstance(project, dict)
        optional = project.get("optional-dependencies", {})
        of_extras = [each for extra in extras for each in optional.get(extra, ())]
        return [str(each) for each in (*project.get("dependencies", ()), *of_extras)]

    def _copied(self, path: Path) -> str:
        """Put a wheel or a folder in the build context, and return its path there."""
        path, place = path.resolve(), f"local/{len(self.files)}/{path.resolve().name}"
        if inside := self._tree.files(path):
            self.files |= {f"{place}/{name}": file for name, file in inside.items()}
            self.sources += inside.values()
        else:
            self.files[place] = self._file(path)
        return f"./{place}"

    def _toml(self, path: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text(path))
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path.name} is not valid TOML: {error}; correct it") from None

    def _text(self, path: Path) -> str:
        return "\n".join(decode(trees.clean_copy(self._file(path)).read_bytes(), "replace").splitlines())

    def _file(self, path: Path) -> File:
        name = os.path.relpath(path, self._root)
        if not self._tree.real(path).exists():
            raise ValueError(f"there is no file {name!r}; paths start at the code's folder, or else at the spec's")
        if (file := self._tree.file(path.resolve())) is None:
            raise ValueError(f"Git does not hold {name}, so no other clone has it; add it with `git add --force`")
        self.sources.append(file)
        return file
