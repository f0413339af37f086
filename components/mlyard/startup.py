"""Tuning for processes whose time goes mostly into imports."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Importing makes many objects and no garbage. Collections during it, and at exit, would only cost time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
