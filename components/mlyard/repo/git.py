"""A repository's history, through the `git` command. Nothing here changes the user's index, files or refs."""

import dataclasses
import os
import subprocess
import tempfile
from pathlib import Path

from mlyard.errors import MlyardError

# Resolved stacks point into these until the process ends, which also removes them.
_exports: list[tempfile.TemporaryDirectory[str]] = []
_SUBMODULE = "160000"


class GitError(MlyardError):
    """Git is missing, or it failed."""


@dataclasses.dataclass(frozen=True)
class Revision:
    commit: str
    root: Path
    """A folder with the project's files as they were at that commit."""


def short(commit: str) -> str:
    return commit[:10]


def described(deployed: str | None) -> str:
    """Shorten a deployed commit, and keep the mark of one with edits."""
    commit, dash, mark = (deployed or "").partition("-")
    return short(commit) + dash + mark


def discard_exports() -> None:
    """For a process that is about to become another program, and so never ends as itself."""
    while _exports:
        _exports.pop().cleanup()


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
        """Whether the name stands for one commit for good, as a tag or a hash does and a branch does not."""
        name = self._ask("rev-parse", "--symbolic-full-name", ref)
        return not name or name.startswith("refs/tags/")

    def time_of(self, commit: str) -> int:
        return int(self._git("log", "-1", "--no-show-signature", "--format=%ct", commit, "--"))

    def merge_base(self, one: str, other: str) -> str | None:
        return self._ask("merge-base", one, other)

    def line_of(self, commit: str, most: int) -> list[str]:
        """Return the commit and its first parents, newest first."""
        return self._git("rev-list", "--first-parent", f"--max-count={most}", commit, "--").split()

    def content(self, commit: str, file: Path) -> str | None:
        return self._ask("cat-file", "blob", f"{commit}:./{file.relative_to(self.root).as_posix()}")

    def edited(self) -> list[Path]:
        """Return the project's tracked files that differ from HEAD."""
        return self._paths("diff", "-z", "--name-only", "--relative", "--no-renames", "HEAD", "--")

    def untracked(self) -> list[Path]:
        """Return the project's files that Git neither tracks nor ignores."""
        return self._paths("ls-files", "-z", "--others", "--exclude-standard")

    def revision(self, commit: str) -> Revision:
        if commit not in self._revisions:
            _exports.append(scratch := tempfile.TemporaryDirectory(prefix="mlyard-git-"))
            # Images may be named after the folder that holds their context, so it keeps its name.
            top = Path(scratch.name, "tree", (self.top() or self.root).name).resolve()
            self._export(commit, top, Path(scratch.name, "index"))
            self._revisions[commit] = Revision(commit, top / self._git("rev-parse", "--show-prefix"))
        return self._revisions[commit]

    def _export(self, commit: str, top: Path, index: Path) -> None:
        """Check out through an index of its own: `git archive` would leave out what is marked `export-ignore`."""
        env = {"GIT_INDEX_FILE": str(index)}
        settings = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
        self._git(*settings, "read-tree", "--no-recurse-submodules", commit, env=env)
        self._git(*settings, "checkout-index", "--all", f"--prefix={top}/", env=env)
        if not ((self.top() or self.root) / ".gitmodules").exists():
            return
        for line in self._git("ls-tree", "-r", "-z", "--full-name", commit).split("\0"):
            if line.startswith(_SUBMODULE):
                facts, _, path = line.partition("\t")
                inner, its_commit = History((self.top() or self.root) / path), facts.split()[2]
                if (inner.root / ".git").exists() and inner.commit(its_commit):
                    inner._export(its_commit, top / path, index.with_name(its_commit))

    def _paths(self, *arguments: str) -> list[Path]:
        return [self.root / name for name in self._git(*arguments).split("\0") if name]

    def _ask(self, *arguments: str) -> str | None:
        try:
            return self._git(*arguments)
        except GitError:
            return None

    def _git(self, *arguments: str, env: dict[str, str] | None = None) -> str:
        variables = os.environ | {"GIT_OPTIONAL_LOCKS": "0"} | (env or {})
        try:
            done = subprocess.run(["git", *arguments], cwd=self.root, env=variables, capture_output=True, check=False)
        except OSError as error:
            raise GitError(f"git cannot be run: {error.strerror}") from None
        if done.returncode:
            raise GitError(f"git says: {os.fsdecode(done.stderr).strip().removeprefix('fatal: ')}")
        return os.fsdecode(done.stdout).rstrip("\n")
