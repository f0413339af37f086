"""Write the spec of a project that already exists, from what its folder shows: `mlyard new job NAME --code FOLDER`."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from mlyard import documents, spec
from mlyard.content import git, requirements, trees
from mlyard.content.builds import DOCKERFILE
from mlyard.errors import MlyardError
from mlyard.kinds.index import KINDS
from mlyard.model import Storage
from mlyard.repo.repository import Repository
from mlyard.repo.scaffolding import scaffold
from mlyard.text import decode, some

_DEFAULT_PYTHON = 11
_PROGRAM_NAMES = ("train", "main", "run", "__main__")
_NOT_A_PROGRAM = re.compile(r"(^|/)(tests?|docs?|examples?)/|(^|/)(setup|conftest|__init__|test_\w+)\.py$")
_USUAL_OUTPUTS = ("checkpoints", "lightning_logs", "logs", "mlruns", "out", "output", "outputs", "results", "runs")
_RELATIVE_IMPORT = re.compile(r"^from \.", re.MULTILINE)
_RUNS_AS_A_SCRIPT = re.compile(r"""^if __name__ == ['"]__main__""", re.MULTILINE)


class Written(NamedTuple):
    file: Path
    guesses: list[str]
    """What the user should check."""


def new(repository: Repository, kind_word: str, name: str, folder: Path) -> Written:
    """Write apps/NAME/app.yaml. Raise ValueError for a kind or a name that cannot be."""
    kind, folder = scaffold.kind_called(kind_word), folder.resolve()
    model = KINDS[kind].model
    if not issubclass(model, spec.Run):
        raise ValueError("--code is for a job, a tfjob or spark; for a server, add `code` to the App's service")
    file = repository.root / "apps" / name / "app.yaml"
    scaffold.check_name(repository, kind, name, [f"apps/{name}/app.yaml"])
    if not folder.is_dir():
        raise MlyardError(f"There is no folder {folder}. Give --code the project's folder.")
    is_here = folder.is_relative_to(repository.tree.top)
    tree = repository.tree if is_here else trees.tree_of(folder, git.History(folder))
    project = _Project(tree, folder)

    data: dict[str, Any] = {"apiVersion": "mlyard/v1", "kind": kind, "name": name}
    data["code"] = os.path.relpath(folder, file.parent) if is_here else _other_repository(folder)
    data |= project.start()
    if is_here and not project.requirements() and DOCKERFILE in project.files:
        data["image"] = {"build": data["code"]}
    else:
        data["image"] = project.environment(model)
    if outputs := project.outputs():
        data["outputs"] = outputs
    volumes = [entry.name for entry in repository.contents.entries if issubclass(entry.model, Storage)]
    if len(volumes) == 1:
        data["volumes"] = {"/data": volumes[0]}
    else:
        project.guesses.append("Mount a Volume, as in `volumes: {/data: NAME}`, to keep what the job writes.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(scaffold.as_file(data, file.parent, repository.root))
    return Written(file.relative_to(repository.root), project.guesses)


def _other_repository(folder: Path) -> dict[str, str]:
    history = git.History(folder)
    top, commit, url = history.top(), history.commit(), history.remote_url()
    if not (top and commit):
        raise MlyardError(f"{folder} is in no Git repository with a commit. Move it into this one, or commit it.")
    # A login in the URL must not reach a spec.
    code = {"git": re.sub(r"^(https?://)[^/]*@", r"\1", url or str(top)), "commit": commit}
    return code if folder == top else code | {"path": folder.relative_to(top).as_posix()}


class _Project:
    def __init__(self, tree: trees.Tree, folder: Path) -> None:
        self.files = tree.files(folder)
        self.guesses: list[str] = []
        self._folder, self._ignored = folder, tree.ignored(folder)

    def start(self) -> dict[str, str]:
        scripts = [name for name in self.files if name.endswith(".py") and not _NOT_A_PROGRAM.search(name)]
        usual = [name for name in scripts if Path(name).stem in _PROGRAM_NAMES or Path(name).stem.startswith("train")]
        candidates = usual or [name for name in scripts if _RUNS_AS_A_SCRIPT.search(self._text(name))] or scripts
        if not candidates:
            raise MlyardError(f"{self._folder} has no Python program. Write the spec with `mlyard new job NAME`.")
        program, *others = sorted(candidates, key=_likeliest_first)
        if others:
            self.guesses.append(f"It runs {program}. Other candidates: {some(others)}.")
        # A file with relative imports works only as part of its package.
        if "/" in program and (program.endswith("/__main__.py") or _RELATIVE_IMPORT.search(self._text(program))):
            path = program if "src/__init__.py" in self.files else program.removeprefix("src/")
            return {"module": path.removesuffix(".py").removesuffix("/__main__").replace("/", ".")}
        return {"program": program}

    def requirements(self) -> str | None:
        if requirements.PYPROJECT in self.files and any(lock in self.files for lock in requirements.LOCKS):
            return requirements.PYPROJECT
        if requirements.REQUIREMENTS in self.files:
            return requirements.REQUIREMENTS
        lists_them = re.search(r"^dependencies *=", self._text(requirements.PYPROJECT), re.MULTILINE)
        return requirements.PYPROJECT if lists_them else None

    def environment(self, model: type[spec.Run]) -> dict[str, object]:
        image: dict[str, object] = {"python": self._python()}
        if found := self.requirements():
            image["requirements"] = found
        else:
            self.guesses.append("It lists no requirements. If it needs packages, add `requirements: FILE` to `image`.")
        if model.APT_PACKAGES:
            image["packages"] = list(model.APT_PACKAGES)
        if model.PYTHON_PACKAGE:
            self.guesses.append(f"Its requirements must include {model.PYTHON_PACKAGE}.")
        return image

    def outputs(self) -> list[str]:
        """Return the usual folders for results that Git ignores, or holds with only a placeholder."""
        rules = {line.strip().strip("/*") for line in self._text(".gitignore").splitlines()}
        ignored = rules | {name.rstrip("/") for name in self._ignored}
        return [name for name in _USUAL_OUTPUTS if name in ignored or _has_only_placeholders(name, self.files)]

    def _python(self) -> str:
        if pinned := re.match(r"\s*(3\.\d+)", self._text(".python-version")):
            return pinned[1]
        least = re.search(r"""^requires-python *= *['"][>=~ ]*3\.(\d+)""", self._text(requirements.PYPROJECT), re.M)
        return f"3.{max(int(least[1]) if least else 0, _DEFAULT_PYTHON)}"

    def _text(self, name: str) -> str:
        is_there = name in self.files and self.files[name].path.is_file()
        return decode(documents.read_bytes(self.files[name].path), "replace") if is_there else ""


def _likeliest_first(name: str) -> tuple[int, int, str]:
    stem = Path(name).stem
    return _PROGRAM_NAMES.index(stem) if stem in _PROGRAM_NAMES else len(_PROGRAM_NAMES), name.count("/"), name


def _has_only_placeholders(folder: str, files: Collection[str]) -> bool:
    inside = [Path(name).name for name in files if name.startswith(f"{folder}/")]
    return bool(inside) and all(name.startswith(".") for name in inside)
