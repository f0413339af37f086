"""Read a repository's history with the `git` command. Nothing here changes the user's index, files or refs."""

import dataclasses
import functools
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mlyard.content import scratch
from mlyard.errors import MlyardError

_SUBMODULE = "160000"
# Git sets these for its hooks. They would point a call at the hook's repository, whichever folder it is made in.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_PROJECT_FILE = re.compile(r"(.*/)?Pulumi\.ya?ml")
_PROJECT_NAME = re.compile(r"^\ufeff?name: *['\"]?([\w.-]+)", re.MULTILINE)

DEFAULT_SETTINGS = (
    *("-c", "core.autocrlf=false", "-c", "core.eol=lf", "-c", "core.symlinks=true"),
    *("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false"),
)
"""Options with which Git writes the same files on every machine."""


class GitError(MlyardError):
    """Git is missing, or it failed."""


@dataclasses.dataclass(frozen=True)
class Revision:
    commit: str
    root: Path
    """A folder with the project's files as they were at that commit."""
    top: Path = Path()
    """The folder above it that has the whole commit."""
    repository: Path = Path()
    """The top of the checkout that it was taken from."""


class Entry(NamedTuple):
    path: str
    mode: str
    blob: str


def run(folder: Path, *arguments: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Run Git in a folder, and return what it prints."""
    variables = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", **(env or {})}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=variables, input=os.fsencode(stdin), capture_output=True, check=False
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        raise GitError(f"git says: {os.fsdecode(done.stderr).strip().removeprefix('fatal: ')}")
    return os.fsdecode(done.stdout)


def records(output: str, separator: str = "\0") -> list[str]:
    return output.split(separator)[:-1]


@functools.cache
def empty_repository() -> Path:
    folder = scratch.folder()
    run(folder, "init", "--quiet", "--template=")
    return folder / ".git"


def entries(repository: Path, commit: str) -> Iterator[Entry]:
    """Yield a commit's files, with those of each submodule that this clone has. Any other is one entry."""
    for line in records(run(repository, "ls-tree", "-r", "-z", "--full-tree", commit)):
        facts, _, path = line.partition("\t")
        mode, _, blob = facts.split()
        if mode == _SUBMODULE and _has_commit(repository / path, blob):
            yield from (each._replace(path=f"{path}/{each.path}") for each in entries(repository / path, blob))
        else:
            yield Entry(path, mode, blob)


@functools.cache
def export_the_rest(revision: Revision) -> None:
    if revision.root != revision.top:
        _export(revision.repository, revision.commit, revision.top)


def _export(repository: Path, commit: str, top: Path, folder: str = "") -> None:
    """Check out through an index of its own: `git archive` would leave out what is marked `export-ignore`."""
    env = {"GIT_INDEX_FILE": str(scratch.folder() / "index")}
    run(repository, *DEFAULT_SETTINGS, "read-tree", "--no-recurse-submodules", commit, env=env)
    listed = [line.partition("\t") for line in records(run(repository, "ls-files", "-z", "--stage", env=env))]
    wanted = {path: facts.split() for facts, _, path in listed if path.startswith(folder)}
    options = ("--force", f"--prefix={top}/", "-z", "--stdin")
    run(repository, *DEFAULT_SETTINGS, "checkout-index", *options, stdin="\0".join(wanted), env=env)
    for path, (mode, its_commit, _) in wanted.items():
        if mode == _SUBMODULE and _has_commit(repository / path, its_commit):
            _export(repository / path, its_commit, top / path)


def _has_commit(submodule: Path, commit: str) -> bool:
    return (submodule / ".git").exists() and History(submodule).commit(commit) is not None


def short(commit: str) -> str:
    return commit[:10]


def described(deployed: str | None) -> str:
    """Shorten a deployed commit, and keep the mark of one with edits."""
    commit, dash, mark = (deployed or "").partition("-")
    return short(commit) + dash + mark


def discard_exports() -> None:
    """Remove the scratch folders now. A process that calls `exec` would never get to that."""
    scratch.discard()
    empty_repository.cache_clear()


class History:
    def __init__(self, root: Path) -> None:
        """`root` is the project's folder, which may be anywhere in a Git work tree."""
        self.root = root
        self._revisions: dict[str, Revision] = {}

    def top(self) -> Path | None:
        """Return the top of the work tree, or None outside one."""
        found = self._ask("rev-parse", "--show-toplevel")
        return Path(found) if found else None

    def commit(self, ref: str = "HEAD") -> str | None:
        return self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def why_missing(self, ref: str) -> str:
        try:
            is_shallow = self._git("rev-parse", "--is-shallow-repository") == "true"
        except GitError as error:
            return f"{ref!r} cannot be looked up: {error}"
        if is_shallow:
            fix = "run `git fetch --unshallow --tags`, or give actions/checkout `fetch-depth: 0`"
            return f"this shallow clone does not have {ref!r}; {fix}"
        return f"Git has no tag, branch or commit {ref!r} here; correct it, or run `git fetch --tags`"

    def is_fixed(self, ref: str) -> bool:
        """Say whether the name stands for one commit for good, as a tag or a hash does and a branch does not."""
        name = self._ask("rev-parse", "--symbolic-full-name", ref)
        return not name or name.startswith("refs/tags/")

    def head_is_at(self, refs: str) -> bool:
        """Say whether any ref that matches the pattern is at the commit that is checked out."""
        return bool(self._git("for-each-ref", "--points-at=HEAD", refs))

    def common_folder(self) -> Path:
        """Return the `.git` folder that has the commits and the branches, even from a linked work tree."""
        return (self.root / self._git("rev-parse", "--git-common-dir")).resolve()

    def time_of(self, commit: str) -> int:
        return int(self._git("log", "-1", "--no-show-signature", "--format=%ct", commit, "--"))

    def merge_base(self, one: str, other: str) -> str | None:
        return self._ask("merge-base", one, other)

    def line_of(self, commit: str, most: int) -> list[str]:
        """Return the commit and its first parents, newest first."""
        return self._git("rev-list", "--first-parent", f"--max-count={most}", commit, "--").split()

    def content(self, commit: str, file: Path) -> str | None:
        return self._ask("cat-file", "blob", f"{commit}:./{file.relative_to(self.root).as_posix()}")

    def ignores(self, path: Path) -> bool:
        # This command takes no pathspec options.
        return self._ask("check-ignore", "--", str(path), env={"GIT_LITERAL_PATHSPECS": "0"}) is not None

    def uses_lfs(self) -> bool:
        search = ("grep", "--quiet", "--untracked", "filter=lfs", "--", "*.gitattributes")
        return self._ask(*search, env={"GIT_LITERAL_PATHSPECS": "0"}) is not None

    def remote_url(self) -> str | None:
        return self._ask("remote", "get-url", "origin")

    def edited(self) -> list[Path]:
        """Return the project's tracked files that differ from HEAD."""
        return self._paths("diff", "-z", "--name-only", "--relative", "--no-renames", "HEAD", "--")

    def untracked(self) -> list[Path]:
        """Return the project's files that Git neither tracks nor ignores."""
        return self._paths("ls-files", "-z", "--others", "--exclude-standard")

    def revision(self, commit: str) -> Revision:
        if commit not in self._revisions:
            repository = self.top() or self.root
            top, folder = scratch.folder() / repository.name, self._project_folder(commit)
            _export(repository, commit, top, folder)
            self._revisions[commit] = Revision(commit, top / folder, top, repository)
        return self._revisions[commit]

    def revision_holding(self, folder: Path) -> Revision | None:
        return next((each for each in self._revisions.values() if folder.is_relative_to(each.top)), None)

    def _project_folder(self, commit: str) -> str:
        """Return the project's folder at a commit, from the top. If it has moved since, find it by its name."""
        top, here = self.top() or self.root, self._git("rev-parse", "--show-prefix")
        listed = records(self._git("ls-tree", "-r", "-z", "--name-only", "--full-tree", commit))
        projects = {found[1] or "": path for path in listed if (found := _PROJECT_FILE.fullmatch(path))}
        own = next(self.root.glob("Pulumi.y*ml"), None)
        if here in projects or own is None:
            return here
        name = _PROJECT_NAME.findall(own.read_text(errors="replace"))
        # A project that is still in its old place is another one.
        moved = [
            folder
            for folder, path in projects.items()
            if not (top / path).exists() and _PROJECT_NAME.findall(self._git("show", f"{commit}:{path}")) == name
        ]
        return moved[0] if len(moved) == 1 else here

    def _paths(self, *arguments: str) -> list[Path]:
        return [self.root / name for name in self._git(*arguments).split("\0") if name]

    def _ask(self, *arguments: str, env: dict[str, str] | None = None) -> str | None:
        try:
            return self._git(*arguments, env=env)
        except GitError:
            return None

    def _git(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        return run(self.root, *arguments, env=env).rstrip("\n")
