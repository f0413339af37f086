import re
import sys
from pathlib import Path

from support import CHECKOUT
from support.yard import temporary_yard


def test_the_tutorial_works_as_written():
    script = "".join(re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/tutorial.md").read_text(), re.DOTALL))
    with temporary_yard() as yard:
        yard.env["PATH"] = f"{Path(sys.executable).parent}:{yard.env['PATH']}"
        yard.env |= {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        said = yard.run("bash", "-ec", script).text
        assert not yard.sandbox.folder.exists()
    for expected in (r"\[worker-1\]", "reruns .*hello", "updates .*web", r"Succeeded.*\n.*Succeeded", "exit code 3"):
        assert re.search(expected, said), said
