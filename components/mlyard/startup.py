"""Speed up processes whose time goes mostly into imports."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Put off garbage collection. Importing makes many objects and no garbage, so collections only cost time."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
