"""Say what one reconciler follows."""

from pathlib import Path

from mlyard.api.base import Part
from mlyard.model import values
from mlyard.model.source import Source


class Assignment(Part):
    """Is fixed when a reconciler starts. So a commit is checked by the keys that came before it, never by its own."""

    stack: str
    namespace: str
    context: str
    source: Source
    version: str = ""
    """Changes with the reconciler's image and its secrets."""
    state: Path | None = None
    """The folder with the stack's state, if mlyard keeps it in one."""

    @property
    def interval(self) -> int:
        return values.seconds(self.source.interval)
