"""Time `validate` and an edit with a large project: 5,000 files and 200 MB of code, which ten jobs share."""

import random
import statistics
import sys
import time
from pathlib import Path

from timing import measure

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.files import job, volume
from support.yard import eventually, temporary_yard

FILES, BYTES_EACH, EDITS = 5000, 40_000, 5
PROGRAM = 'import os; open(os.environ["MLYARD_RUN_DIR"] + "/../edit-{}", "w").close()\n'

with temporary_yard() as yard:
    yard.mlyard("init")
    noise = random.Random(0)
    for number in range(FILES):
        # Half of each file is random, so it compresses about as well as a mix of source and data.
        yard.write(f"project/package_{number // 50}/module_{number}.py", noise.randbytes(BYTES_EACH // 2).hex())
    yard.write("project/train.py", PROGRAM.format(0))
    common = {"volumes": {"/data": "data"}}
    without = [job(f"job-{n}", "Job", program=None, command=["true"], **common) for n in range(10)]
    with_code = [job(f"job-{n}", "Job", code="../../project", **common) for n in range(10)]
    for label, jobs in (("no code", without), ("the code", with_code)):
        yard.put(volume(), *jobs)
        # Git reads again any file that is as new as its index.
        time.sleep(1)
        yard.commit()
        print(f"validate, ten jobs with {label}: {measure([*yard.mlyard_command, 'validate'], yard.root, 15)}")
    if "--offline" in sys.argv:
        sys.exit()

    yard.mlyard("up")
    runs, first, last = yard.volume_folder("data") / "runs", [], []
    for edit in range(1, EDITS + 1):
        for each in with_code:
            yard.mlyard("wait", each["name"])
        started = time.time()
        yard.write("project/train.py", PROGRAM.format(edit))
        yard.mlyard("up")
        eventually(lambda edit=edit: len(list(runs.glob(f"*/edit-{edit}"))) == len(with_code), 600)
        seconds = [file.stat().st_mtime - started for file in runs.glob(f"*/edit-{edit}")]
        first.append(min(seconds))
        last.append(max(seconds))
    for label, times in (("the first job", first), ("all ten jobs", last)):
        spread = f"{min(times):.1f} to {max(times):.1f} in {EDITS} runs"
        print(f"from an edit to that line running in {label}: {statistics.median(times):.1f} s ({spread})")
