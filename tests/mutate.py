"""Break the controller's decisions in small ways, and fail unless the tests notice 90%: `mutate.py [COUNT] [SEED]`.

mutmut makes some thousands of mutants, and one that survives costs a whole run of the tests. So this tries a seeded
sample. It works on a copy, since mutmut expects the package in `src/`.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
GOAL = 0.9
CONFIG = """
[tool.pytest.ini_options]
pythonpath = ["tests"]
addopts = "--import-mode=importlib"

[tool.mutmut]
source_paths = ["src/mlyard"]
only_mutate = ["src/mlyard/controller/decisions/*"]
also_copy = ["tests"]
# A dropped argument nearly always crashes, which would flatter the tests. A string is changed in one way, not three.
disable_mutation_types = ["argument.removal", "string.lower", "string.upper"]
# The random histories are slow, and threads and gRPC do not survive the fork in which each mutant runs.
pytest_add_cli_args_test_selection = [
    "tests/offline/controller", "-k", "not test_model and not test_work_queue and not own_client_can_report"
]
"""


def verdicts(folder):
    files = (folder / "mutants").glob("src/mlyard/controller/decisions/*.meta")
    return {name: code for file in files for name, code in json.loads(file.read_text())["exit_code_by_key"].items()}


def main(count=400, seed=1):
    with tempfile.TemporaryDirectory(prefix="mlyard-mutants-") as scratch:
        folder = Path(scratch)

        def mutmut(*arguments):
            command = [Path(sys.executable).with_name("mutmut"), *arguments]
            done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            return done.stdout

        for source, target in (("components/mlyard", "src/mlyard"), ("tests", "tests")):
            shutil.copytree(CHECKOUT / source, folder / target, ignore=shutil.ignore_patterns("__pycache__"))
        (folder / "pyproject.toml").write_text(CONFIG)
        # Asking for a mutant that does not exist makes them all, and tries none.
        said = mutmut("run", "none")
        everything = sorted(verdicts(folder))
        assert everything, said
        sample = random.Random(seed).sample(everything, min(count, len(everything)))
        said = mutmut("run", *sample)
        codes = verdicts(folder)
        assert None not in [codes[name] for name in sample], said[-3000:]
        # pytest exits with 0 if all tests pass, and mutmut notes 5 or 33 if none runs the mutant.
        survivors = sorted(name for name in sample if codes[name] in (0, 5, 33))
        for name in survivors:
            print(name, *(line for line in mutmut("show", name).splitlines() if line[:2] in ("- ", "+ ")), sep="\n")
    share = 1 - len(survivors) / len(sample)
    print(f"{share:.1%} of {len(sample)} mutants died, drawn from {len(everything)} with seed {seed}")
    return 0 if share >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
