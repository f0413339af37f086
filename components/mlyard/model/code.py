"""Define the `code` field: a project's folder, which becomes the working directory of its pods."""

import re
from typing import Annotated, Self

import pydantic

from mlyard.model import values
from mlyard.model.base import Model

_GIT_URL = re.compile(r"(https?|ssh|git|file)://\S+|\w[\w.-]*@\w[\w.-]*:\S+|/.+")
_URL_WITH_A_LOGIN = re.compile(r"https?://[^/]*@|\w+://[^/@]*:[^/@]*@")


def _git_url(url: str) -> str:
    # Neither message repeats the URL, which may hold a token.
    if _URL_WITH_A_LOGIN.match(url):
        raise ValueError("has a login in it; remove that, and let Git's credential helper or an SSH key log in")
    if not _GIT_URL.fullmatch(url):
        raise ValueError("is not a Git URL; write one such as https://github.com/OWNER/NAME.git")
    return url


def inside_the_code(path: str) -> str:
    if path.startswith("/") or values.relative_path(path).partition("/")[0] in (".", ".."):
        raise ValueError(f"{path!r} must be inside the code's folder; write a path such as src/train.py or logs")
    return values.relative_path(path)


FullCommit = Annotated[
    values.Text,
    pydantic.AfterValidator(str.lower),
    values.matching(r"[0-9a-f]{40}|[0-9a-f]{64}", "a full commit hash; `git ls-remote URL NAME` prints a branch's"),
]
Module = Annotated[str, values.matching(r"(?!.*\.py$)[^\s./-][^\s./]*(\.[^\s./]+)*", "a module, such as ranker.train")]
PathInTheCode = Annotated[str, pydantic.AfterValidator(inside_the_code)]


class Code(Model):
    git: Annotated[str, pydantic.AfterValidator(_git_url)] | None = None
    """The URL of another repository. By default, the code is in the spec's own."""
    commit: FullCommit | None = None
    """With `git`: the full hash of the commit to take."""
    path: values.RelativePath = "."
    """The folder, relative to the spec, or to the top of the other repository."""
    exclude: Annotated[tuple[values.Text, ...], values.ONE_OR_SEVERAL] = ()
    """Files and folders to leave out, written as in `.gitignore`."""

    @pydantic.field_validator("path")
    @classmethod
    def _folder_exists(cls, path: str, info: pydantic.ValidationInfo) -> str:
        if info.context is not None and info.data.get("git", "invalid") is None and not info.data.get("commit"):
            info.context.check("code", path)
        return path

    @pydantic.model_validator(mode="after")
    def _git_has_a_commit(self) -> Self:
        if bool(self.git) != bool(self.commit):
            raise ValueError("another repository needs both `git: URL` and `commit: HASH`; add the missing one")
        return self


WrittenCode = Annotated[Code | None, values.short_for("path", Code | str | None)]


def check_one_start(program: str | None, module: str | None, has_command: bool) -> None:
    given = [name for name, value in (("program", program), ("module", module), ("command", has_command)) if value]
    if len(given) > 1:
        raise ValueError(f"has both a {given[0]} and a {given[1]}; keep one")


def is_shipped(path: str) -> bool:
    """Say whether it names a file of the spec's folder, and neither a path in the image nor a URL."""
    return not re.match(r"/|\w+:/", path)
