"""Timing whole commands, start-up included."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# A child's peak memory starts at its parent's, so a small process of its own starts the command and reports it.
_REPORT_MEMORY = """
import os, resource, sys
status = os.spawnvp(os.P_WAIT, sys.argv[1], sys.argv[1:])
print(f"\\n{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", file=sys.stderr)
sys.exit(status)
"""


def measure(
    command: Sequence[str | Path],
    folder: Path,
    runs: int,
    *,
    env: Mapping[str, str] | None = None,
    before: Callable[[], object] = lambda: None,
    exit_code: int = 0,
) -> str:
    """Return the median, the range and the peak memory of several runs, in words."""
    seconds, kilobytes = [], 0
    for _ in range(runs):
        before()
        started = time.perf_counter()
        wrapped = [sys.executable, "-S", "-c", _REPORT_MEMORY, *command]
        done = subprocess.run(
            wrapped, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        seconds.append(time.perf_counter() - started)
        if done.returncode != exit_code:
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr}")
        kilobytes = max(kilobytes, int(done.stderr.split()[-1]))
    spread = f"{min(seconds):.2f} to {max(seconds):.2f} in {runs} runs"
    return f"{statistics.median(seconds):.2f} s ({spread}), {kilobytes / 1000:.0f} MB"
