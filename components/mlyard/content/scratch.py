"""Give out folders that last as long as this process, since resolved stacks point into them.

A process that is killed cannot remove its folders. So all are inside one, which it keeps locked, and the next process
removes any such folder whose lock is free.
"""

import atexit
import contextlib
import fcntl
import functools
import os
import shutil
import tempfile
from pathlib import Path

PARENT_VARIABLE = "MLYARD_SCRATCH"
_PREFIX = "mlyard-scratch-"
_LOCK = "lock"


def folder() -> Path:
    made = Path(tempfile.mkdtemp(dir=_root()))
    if PARENT_VARIABLE in os.environ:
        # That folder is shown to the reconciler's workshop, which may run as another user.
        for each in (made, made.parent):
            each.chmod(0o755)
    return made


def discard() -> None:
    """Remove this process's folders now."""
    if _root.cache_info().currsize:
        shutil.rmtree(_root(), ignore_errors=True)
        _root.cache_clear()


@functools.cache
def _root() -> Path:
    _remove_abandoned()
    root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_parent())).resolve()
    # The file gets its name only once it is locked, and stays open until the process ends.
    descriptor, unnamed = tempfile.mkstemp(dir=root)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    Path(unnamed).rename(root / _LOCK)
    atexit.register(discard)
    return root


def _parent() -> Path:
    return Path(os.environ.get(PARENT_VARIABLE) or tempfile.gettempdir())


def _remove_abandoned() -> None:
    for root in _parent().glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if root.lstat().st_uid == os.getuid():
                with (root / _LOCK).open("r+") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(root)
