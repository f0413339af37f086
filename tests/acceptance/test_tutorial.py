import re
import sys
from pathlib import Path

import pytest

from support import CHECKOUT
from support.yard import temporary_yard


def test_the_tutorial_works_as_written():
    script = "".join(re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.DOTALL))
    with temporary_yard() as yard:
        yard.env["PATH"] = f"{Path(sys.executable).parent}:{yard.env['PATH']}"
        yard.env |= {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        said = yard.run("bash", "-ec", script).text
        assert not yard.sandbox.folder.exists()
        assert float((yard.root / "ml-platform/weights.txt").read_text().split()[0]) == pytest.approx(1.94)
    first = (r"\[worker-1\]", "reruns .*hello", "updates .*web", r"Succeeded.*\n.*Succeeded", "exit code 3")
    last = (r"Invalid: apps/hello/app.yaml:\d+: error: colour", "not deployed", r"\] deployed by a commit")
    for expected in (*first, r"outputs:\n- out", r"RUN +error\s+\w+ +0\.07\d*\s+\w+ +0\.08", *last):
        assert re.search(expected, said), said
