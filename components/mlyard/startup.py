"""Speed up processes whose time goes mostly into imports."""

import atexit
import gc


def collect_garbage_rarely(objects_between: int = 200_000) -> None:
    """Put off garbage collection. Importing makes many objects and no garbage, so collections only cost time."""
    gc.set_threshold(objects_between)
    atexit.register(gc.freeze)
