"""Time `make up` in a fresh clone of HEAD, on a sandbox of its own. With --cold, every cache starts empty too."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import measure

with tempfile.TemporaryDirectory(prefix="mlyard-") as scratch:
    clone, cold = Path(scratch, "clone"), "--cold" in sys.argv
    subprocess.run(["git", "clone", "--quiet", Path(__file__).parent.parent, clone], check=True)
    caches = ("MLYARD_CACHE", "UV_CACHE_DIR", "GOCACHE", "GOMODCACHE") if cold else ()
    env = os.environ | {name: f"{scratch}/{name.lower()}" for name in ("MLYARD_SANDBOX", *caches)}
    env |= {"KUBECONFIG": f"{scratch}/none", "GOFLAGS": "-modcacherw"}

    def mlyard(*arguments: str) -> None:
        subprocess.run([".venv/bin/mlyard", *arguments], cwd=clone, env=env, stdin=subprocess.DEVNULL, check=True)

    def report(what: str, runs: int, before: tuple[str, ...] = ()) -> None:
        timed = measure(["make", "up"], clone, runs, env=env, before=lambda: before and mlyard(*before))
        print(f"make up, {what}: {timed.rpartition(',')[0]}", flush=True)

    try:
        report("with empty caches" if cold else "new sandbox, tools cached", 1)
        # The other figures are of a sandbox at rest.
        for example in ("primes", "mnist", "mnist-spark", "embedder-cost"):
            mlyard("wait", example)
        report("nothing to change", 9)
        report("from a stopped sandbox", 3, before=("sandbox", "stop"))
    finally:
        mlyard("sandbox", "delete")
