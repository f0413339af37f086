"""Keep the cache that all clones and sandboxes of a user share."""

import contextlib
import fcntl
import functools
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

_COMPLETE = ".complete"


def root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlyard"
    return Path(os.environ.get("MLYARD_CACHE") or default).resolve()


def packages_only() -> bool:
    """Say whether to skip release downloads and public images, as on a machine that reaches only package registries."""
    return is_switched_on("MLYARD_PACKAGES_ONLY")


def is_switched_on(variable: str) -> bool:
    return os.environ.get(variable, "") not in ("", "0")


@contextlib.contextmanager
def locked(file: Path, before_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            before_waiting()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def once(name: str, fill: Callable[[Path], None], intact: Callable[[Path], bool] = Path.exists) -> Path:
    """Return the cache's folder `name`, filled by one process, and filled afresh if that was interrupted."""
    folder = root() / name
    with locked(folder.with_name(f"{folder.name}.lock")):
        if not is_filled(name, intact):
            empty(folder)
            fill(folder)
            (folder / _COMPLETE).touch()
    return folder


def is_filled(name: str, intact: Callable[[Path], bool] = Path.exists) -> bool:
    return (root() / name / _COMPLETE).exists() and intact(root() / name)


def scratch() -> Path:
    """Return the folder for what installs share, such as Go's caches. Use it only within `scratch_kept`."""
    return root() / "scratch"


@contextlib.contextmanager
def scratch_kept() -> Iterator[None]:
    """Keep the scratch folder, which grows to gigabytes, until its last user has succeeded."""
    root().mkdir(parents=True, exist_ok=True)
    with (root() / "scratch.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _discard(scratch())


def _discard(folder: Path) -> None:
    """Move it away at once, and delete it while the command goes on, with what an interrupted command left."""
    if folder.exists():
        folder.rename(tempfile.mkdtemp(prefix="discarded-", dir=root()))
    if discarded := list(root().glob("discarded-*")):
        # Another command may be deleting the same files, and the next one deletes what this one cannot.
        delete = functools.partial(subprocess.run, ["rm", "-rf", *discarded], stderr=subprocess.DEVNULL)
        threading.Thread(target=delete, daemon=False).start()


def log(name: str) -> Path:
    return root() / "logs" / f"{name}.log"


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
