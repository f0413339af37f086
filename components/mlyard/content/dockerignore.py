"""Apply Docker's rules for leaving files out of a build context. Unlike Git's, its patterns start at the root."""

import posixpath
import re

_TOKEN = re.compile(r"\*\*/|\*\*|\\.|\[[^\]]+\]|.")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Rules:
    def __init__(self, text: str) -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        for line in text.splitlines():
            if line.strip() and not line.startswith("#"):
                pattern = line.strip()
                keeps = pattern.startswith("!")
                self._rules.append((_compile(pattern.removeprefix("!").strip()), keeps))

    def ignore(self, path: str) -> bool:
        """Say whether the last rule that matches the path, or one of its folders, leaves it out."""
        return next((not keeps for pattern, keeps in reversed(self._rules) if pattern.fullmatch(path)), False)


def _compile(pattern: str) -> re.Pattern[str]:
    tokens = _TOKEN.findall(posixpath.normpath(pattern).lstrip("/"))
    parts = (_WILDCARDS.get(token) or (token if len(token) > 2 else re.escape(token[-1])) for token in tokens)
    try:
        return re.compile("".join(parts) + "(?:/.*)?", re.DOTALL)
    except re.error as error:
        fix = "correct it in .dockerignore or `exclude`"
        raise ValueError(f"{pattern!r} is a bad pattern ({error.msg}); {fix}") from None
