"""Say how to run the repository's own code apart from mlyard's credentials. Only the reconciler's pod sets this up."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_VARIABLE = "MLYARD_WORKSHOP"


class Workshop(NamedTuple):
    enter: Sequence[str]
    """What goes before a command line to run it there, with its standard input and output passed through."""
    exchange: Path
    """A folder that both sides write to, at the same path."""
    plain_http: Sequence[str] = ()
    """Registries that have no TLS."""

    def as_variables(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps([self.enter, str(self.exchange), self.plain_http])}


def current() -> Workshop | None:
    if _VARIABLE not in os.environ:
        return None
    enter, exchange, plain_http = json.loads(os.environ[_VARIABLE])
    return Workshop(enter, Path(exchange), plain_http)
