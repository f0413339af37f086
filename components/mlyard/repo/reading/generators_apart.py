"""Run generators in the workshop, which reads the same files but has no credentials. Only JSON comes back."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlyard.documents import Document
from mlyard.problems import Position, Problem
from mlyard.repo.reading import generators
from mlyard.repo.reading.generators import Generator, Output
from mlyard.tools import process
from mlyard.tools.workshop import Workshop


def run(workshop: Workshop, wanted: Sequence[Generator], root: Path | None) -> list[Output]:
    request = json.dumps({"generators": wanted, "root": root}, default=str)
    answer = process.run(*workshop.enter, sys.executable, "-P", "-m", __name__, stdin=request)
    return [_output(**each) for each in json.loads(answer)]


def _output(documents: list[Any], problems: list[Any], **rest: Any) -> Output:
    made = [(name, Document(each["data"], Position(*each["start"]))) for name, each in documents]
    return Output(made, [Problem(**each) for each in problems], **rest)


if __name__ == "__main__":
    asked = json.load(sys.stdin)
    listed = [Generator(Path(file), label, options) for file, label, options in asked["generators"]]
    outputs = generators.run(listed, asked["root"] and Path(asked["root"]))
    json.dump([dataclasses.asdict(each) for each in outputs], sys.stdout)
