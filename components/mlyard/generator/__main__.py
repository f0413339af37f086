"""Run generators, each in a process that is forked once the imports are done. Jobs come as JSON on standard input."""

import contextlib
import dataclasses
import gc
import io
import json
import os
import resource
import runpy
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

from mlyard import generator, startup
from mlyard.generator import Job

_AT_ONCE = 4
_MOST_BYTES = 8 * 2**20


class _NoInput(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, _: Any) -> int:
        raise OSError("a generator cannot read standard input; give it an option or a file")


def _warm_up(jobs: list[Job]) -> None:
    if sources := b"".join(Path(job["file"]).read_bytes() for job in jobs if job["native"]):
        from mlyard import spec

        for name in spec.__all__:
            if f"{name}(".encode() in sources:
                getattr(spec, name).model_rebuild()
    gc.freeze()


def _enter(job: Job, seconds: int) -> None:
    file, out = Path(job["file"]), Path(job["out"])
    os.setsid()
    os.chdir(file.parent)
    os.environ.update(job["env"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "output"), (2, "errors")):
        os.dup2(os.open(out / name, os.O_WRONLY | os.O_CREAT), number)
    resource.setrlimit(resource.RLIMIT_FSIZE, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # In case this host is killed first.
    signal.alarm(2 * seconds + 1)
    sys.stdin, sys.argv, sys.dont_write_bytecode = io.TextIOWrapper(io.BufferedReader(_NoInput())), [str(file)], True
    sys.path.insert(0, str(file.parent))
    generator.collected.given = job["options"]
    if shift := job["clockShift"]:
        clock = time.time
        time.time = lambda: clock() + shift


def _faults(error: BaseException, file: str) -> list[tuple[int, list[str | int], str]]:
    """Return the generator's line, a field and a message for each thing that the error says."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    lines += [error.lineno] if isinstance(error, SyntaxError) and error.filename == file else []
    line = (lines and lines[-1]) or 1
    if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):
        found = [(each["loc"], each["msg"].removeprefix("Value error, ")) for each in error.errors()]
        return [(line, [step for step in field if str(step)[0] not in "<["], message) for field, message in found]
    return [(line, [], f"{type(error).__name__}: {error}"[:1000])]


def _run(job: Job, seconds: int) -> NoReturn:
    try:
        _enter(job, seconds)
        faults = []
        try:
            runpy.run_path(job["file"], run_name="__main__")
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                faults = _faults(error, job["file"])
        # A generator may have left the files that it wrote open.
        gc.collect()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(ValueError):
                stream.flush()
        result = dataclasses.asdict(generator.collected) | {"faults": faults}
        Path(job["out"], "result").write_text(json.dumps(result, default=str))
    finally:
        os._exit(0)


def main(jobs: list[Job], seconds: int) -> None:
    startup.collect_garbage_rarely()
    _warm_up(jobs)
    running: dict[int, tuple[Job, float]] = {}
    while jobs or running:
        if jobs and len(running) < _AT_ONCE:
            job = jobs.pop()
            running[os.fork() or _run(job, seconds)] = job, time.monotonic() + seconds
            continue
        time.sleep(0.002)
        for child, (job, deadline) in list(running.items()):
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended or time.monotonic() > deadline:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child, signal.SIGKILL)
                fault = f"has not ended after {seconds} s" if not ended else "has ended its process midway"
                if os.WTERMSIG(status) == signal.SIGXFSZ:
                    fault = f"writes more than {_MOST_BYTES // 2**20} MiB"
                if not ended or not Path(job["out"], "result").exists():
                    Path(job["out"], "result").write_text(json.dumps({"faults": [(1, [], fault)]}))
                del running[child]


if __name__ == "__main__":
    main(json.load(sys.stdin), int(sys.argv[1]))
