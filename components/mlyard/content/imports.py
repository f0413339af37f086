"""Find the local modules that a Python program imports, without running it."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

_GAP = r"(?:[ \t]|\\\n)"
_STATEMENT = re.compile(
    rf"(?:^|[;:])[ \t]*((?:from{_GAP}*[\w.]+?{_GAP}*)?import{_GAP}*(?:\((?:[^)#]|#.*\n)*\)|(?:\\\n|[^;\n])+))",
    re.MULTILINE,
)
_STARTS_A_COMMENT = re.compile(r"""(?:[^'"#]|'[^']*'|"[^"]*")*+#""")
_QUOTED_NAME = re.compile(r"""['"](\w+)['"]""")


def files_imported(source: bytes, package: Path, tops: Iterable[Path], *, in_comments: bool = False) -> Iterator[Path]:
    """Yield the existing files that the source's imports could mean. Absolute imports start at each of `tops`."""
    statements = list(_statements(source.decode("utf-8-sig", "replace").replace("\r\n", "\n"), in_comments))
    for top in tops:
        yield from (file for node in statements for file in _candidates(node, package, top) if file.is_file())


def _candidates(node: ast.Import | ast.ImportFrom, package: Path, top: Path) -> Iterator[Path]:
    base, prefix = top, []
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        prefix = node.module.split(".") if node.module else []
        if node.level:
            base = [package, *package.parents][min(node.level - 1, len(package.parents))]
            yield base / "__init__.py"
        if names == ["*"]:
            names += _listed_in_all(base.joinpath(*prefix, "__init__.py"))
    for name in names:
        module = base
        for part in [*prefix, *name.split(".")]:
            module /= part
            yield from (module.with_name(f"{part}.py"), module / "__init__.py")


def _listed_in_all(package_file: Path) -> list[str]:
    """Return the names that `from package import *` may load as submodules."""
    text = package_file.read_text(errors="replace") if package_file.is_file() else ""
    return _QUOTED_NAME.findall(text.partition("__all__")[2])


def _statements(text: str, in_comments: bool) -> Iterator[ast.Import | ast.ImportFrom]:
    """Parse statement by statement, since the program may use syntax that this Python does not know."""
    for found in _STATEMENT.finditer(text):
        line_start = text.rfind("\n", 0, found.start(1)) + 1
        if not in_comments and _STARTS_A_COMMENT.match(text, line_start, found.start(1)):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = ast.parse(found[1]).body
        except (SyntaxError, ValueError):
            continue
        yield from (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
