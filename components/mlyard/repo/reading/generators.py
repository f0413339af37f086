"""Run generators: `app.py`, which builds specs, and Zoe's `gen_*.py`, which prints or writes ZApps.

Each runs twice at once, under another hash seed, clock and time zone, so that output which would differ from one
commit to the next differs now.
"""

import contextlib
import dataclasses
import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pydantic
import yaml

import mlyard
from mlyard import documents
from mlyard.content import builds
from mlyard.documents import Document
from mlyard.errors import MlyardError
from mlyard.formats import zapp
from mlyard.generator import Job, Option
from mlyard.problems import Position, Problem
from mlyard.text import blanked, decode

NATIVE, ZOES = "app.py", "gen_*.py"
# No such registry exists. An image in it is one to build from `docker/`.
REGISTRY, REPOSITORY = "registry.invalid", "zapps"

_SECONDS = 20
_LARGEST_COPIED = 2**20
_LAST_LINES = 5
_INHERITED = ("PATH", "PYTHONHOME", "LD_LIBRARY_PATH")
_RUNS = ({"PYTHONHASHSEED": "1", "TZ": "AAA+12"}, {"PYTHONHASHSEED": "2", "TZ": "BBB-13"})
_A_YEAR_AND_A_BIT = 400 * 86400 + 3661
_IMPORTS_MLYARD = re.compile(r"^\s*(from|import)\s+mlyard\b", re.MULTILINE)
_SPEAKS_OF_ZOE = re.compile(r"essential_count|will_end|DOCKER_REGISTRY|zapp|\bzoe", re.IGNORECASE)


class Generator(NamedTuple):
    file: Path
    label: str
    options: Mapping[str, Any]

    @property
    def is_native(self) -> bool:
        return not fnmatch.fnmatch(self.file.name, ZOES)


@dataclasses.dataclass
class Output:
    documents: list[tuple[str, Document]] = dataclasses.field(default_factory=list)
    """Each with the name of the file that it was written to, if any."""
    problems: list[Problem] = dataclasses.field(default_factory=list)
    options: dict[str, Option] = dataclasses.field(default_factory=dict)
    refused: dict[str, str] = dataclasses.field(default_factory=dict)


def is_generator(file: Path, *, is_alone: bool) -> bool:
    """Say whether a script makes specs. Beside a spec file it may be a job's program, so its text must show that."""
    if file.name != NATIVE and not fnmatch.fnmatch(file.name, ZOES):
        return False
    sign = _IMPORTS_MLYARD if file.name == NATIVE else _SPEAKS_OF_ZOE
    return is_alone or bool(sign.search(decode(documents.read_bytes(file), "replace")))


def run(generators: Sequence[Generator], root: Path | None) -> list[Output]:
    with contextlib.ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="mlyard-generators-")))
        url = ""
        if not all(each.is_native for each in generators):
            # It imports a web server, which few repositories need.
            from mlyard.repo.reading import zapp_endpoint

            url = held.enter_context(zapp_endpoint.serving(0))
        variables = [{} if each.is_native else _for_zoe(each, url) for each in generators]
        runs = [
            [_job(each, variables[n], scratch / f"{turn}-{n}", root, turn) for n, each in enumerate(generators)]
            for turn in range(len(_RUNS))
        ]
        hosts = [held.enter_context(_host(jobs, own, scratch)) for jobs, own in zip(runs, _RUNS, strict=True)]
        if any(host.wait() for host in hosts):
            raise MlyardError("The process that runs generators has failed, for the reason above.")
        return [_compared(each, *jobs) for each, *jobs in zip(generators, *runs, strict=True)]


def _for_zoe(generator: Generator, url: str) -> dict[str, str]:
    """Return Zoe's variables. VERSION follows `docker/`, since the commit would restart the app each time."""
    docker = generator.file.parent / "docker"
    contexts = sorted(each.parent for each in (*docker.glob(builds.DOCKERFILE), *docker.glob(f"*/{builds.DOCKERFILE}")))
    version = builds.digest_of([_digest_of_context(each) for each in contexts])[:12]
    own = {"DOCKER_REGISTRY": REGISTRY, "REPOSITORY": REPOSITORY, "VERSION": version}
    return {name: str(generator.options.get(name, value)) for name, value in own.items()} | {"VALIDATION_URL": url}


def _digest_of_context(folder: Path) -> str:
    try:
        return builds.read_context(folder, {}).digest
    except ValueError:
        # The app that builds from it reports the fault, with its file and line.
        return ""


def _job(generator: Generator, env: dict[str, str], out: Path, root: Path | None, turn: int) -> Job:
    out.mkdir()
    file = generator.file if generator.is_native else _copied(generator.file.parent, root, out) / generator.file.name
    options, shift = dict(generator.options), turn * _A_YEAR_AND_A_BIT
    return Job(file=str(file), out=str(out), env=env, native=generator.is_native, options=options, clockShift=shift)


def _copied(folder: Path, root: Path | None, out: Path) -> Path:
    """Return a copy of the folder to write in. What is around it is linked, for imports such as `../../frameworks`."""
    here, copy = root or folder.parent, out / "tree"
    for step in folder.relative_to(here).parts:
        copy.mkdir()
        for neighbour in [each for each in os.listdir(here) if each != step and each[0] != "."]:  # noqa: PTH208
            (copy / neighbour).symlink_to(here / neighbour)
        here, copy = here / step, copy / step

    def place(source: str, target: str) -> None:
        if Path(source).stat().st_size > _LARGEST_COPIED:
            Path(target).symlink_to(source)
        else:
            shutil.copy(source, target)
            # What the generator writes is told by its time.
            os.utime(target, (0, 0))

    no_git = shutil.ignore_patterns(".git")
    shutil.copytree(folder, copy, copy_function=place, ignore=no_git, ignore_dangling_symlinks=True)
    return copy


def _installation_path() -> str:
    """Return the part of PYTHONPATH that mlyard itself is installed in. The rest would differ between machines."""
    homes = {Path(str(module.__file__)).parent.parent for module in (mlyard, pydantic, yaml)}
    folders = [Path(each).absolute() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    return os.pathsep.join(str(each) for each in folders if each in homes or each.name == "site-packages")


@contextlib.contextmanager
def _host(jobs: list[Job], own: dict[str, str], scratch: Path) -> Iterator[subprocess.Popen[bytes]]:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | own
    env |= {"PYTHONPATH": _installation_path(), "HOME": str(scratch), "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
    seconds = os.environ.get("MLYARD_GENERATOR_SECONDS", "")
    command = [sys.executable, "-P", "-m", "mlyard.generator", seconds if seconds.isdecimal() else str(_SECONDS)]
    with tempfile.TemporaryFile() as listed:
        listed.write(json.dumps(jobs).encode())
        listed.seek(0)
        with subprocess.Popen(command, env=env, stdin=listed, stdout=subprocess.DEVNULL) as host:
            try:
                yield host
            finally:
                host.kill()


def _compared(generator: Generator, job: Job, again: Job) -> Output:
    first = _read(generator, job)
    second = first if first.problems else _read(generator, again)
    if second.problems:
        return second
    if len(first.documents) != len(second.documents):
        first.problems.append(Problem(generator.label, 1, "", _unsteady("the number of specs")))
    for (_, one), (_, other) in zip(first.documents, second.documents, strict=False):
        if (path := _difference(one.data, other.data)) is not None:
            first.problems.append(one.problem(path, _unsteady("this")))
    return first


def _unsteady(what: str) -> str:
    causes = "the time, a random number, an absolute path or the order of a set"
    return f"{what} differs between two runs, so each commit would restart or rerun it; look for {causes}"


def _difference(one: Any, other: Any) -> list[str | int] | None:
    if one == other:
        return None
    if isinstance(one, list) and isinstance(other, list):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return next([key, *below] for key in one if (below := _difference(one[key], other[key])) is not None)
    return []


def _read(generator: Generator, job: Job) -> Output:
    out, label = Path(job["out"]), generator.label
    result = json.loads((out / "result").read_text())
    made = Output(options=result.get("options", {}), refused=result.get("refused", {}))
    faults = result["faults"]
    if generator.is_native:
        made.documents = [("", Document(data, Position(label, line))) for data, line in result.get("specs", ())]
        if not (faults or made.documents):
            faults = [(1, [], "adds no spec; call mlyard.generator.add(...)")]
    else:
        why = "Set it to use images that are built elsewhere"
        made.options = {key: Option(default=it, description=why) for key, it in job["env"].items() if "URL" not in key}
        try:
            found = [] if faults else list(_zapps(Path(job["file"]).parent, out / "output"))
            made.documents = [(name, Document(data, Position(label, 1))) for name, data in found]
        except ValueError as error:
            faults = [(1, [], str(error))]
    for line, path, message in faults:
        said = message if path else message + _last_lines(out)
        made.problems.append(Problem(label, line, documents.field_name(path), said))
    return dataclasses.replace(made, documents=[]) if faults else made


def _zapps(folder: Path, output: Path) -> Iterator[tuple[str, Any]]:
    """Yield the ZApps that were written to files, or else printed. A generator that writes prints only progress."""
    candidates = (file for file in sorted(folder.rglob("*")) if file.suffix in (".json", ".zapp"))
    written = [file for file in candidates if file.is_file() and not file.is_symlink() and file.stat().st_mtime]
    found = [(file.name, each) for file in written for each in _values(file, f"what it wrote to {file.name}")]
    found = [pair for pair in found if zapp.is_a_zapp(pair[1])]
    found = found or [("", each) for each in _values(output, "its output")]
    if not found:
        raise ValueError("prints no ZApp and writes none; make it do one of the two")
    yield from found


def _values(file: Path, what: str) -> Iterator[Any]:
    """Yield each of the JSON values that follow each other in a file, and the items of a list."""
    if len(raw := documents.read_bytes(file)) > documents.MAX_BYTES:
        raise ValueError(f"{what} is larger than 1 MiB; print only the ZApp")
    text, at = decode(raw, "replace"), 0
    try:
        while start := re.compile(r"\S").search(text, at):
            value, at = json.JSONDecoder().raw_decode(text, start.start())
            yield from value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        start_of_it = blanked(text.split("\n")[line - 1][:200])
        fix = "print messages to standard error"
        raise ValueError(f"{what} is not JSON at line {line} ({start_of_it!r}); {fix}") from None


def _last_lines(out: Path) -> str:
    tails = ((out / name).read_bytes()[-4096:] for name in ("output", "errors") if (out / name).exists())
    lines = [line for tail in tails for line in tail.decode(errors="replace").strip().splitlines()[-_LAST_LINES:]]
    return "".join(f"\n  | {blanked(line[:200])}" for line in lines)
