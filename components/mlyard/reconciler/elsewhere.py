"""Run the reconciler outside its cluster, with this machine's logins and its Docker."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mlyard.content import builds, git
from mlyard.errors import MlyardError
from mlyard.model.source import OWN_REPOSITORY
from mlyard.operations import connection
from mlyard.reconciler.assignment import Assignment
from mlyard.reconciler.loop import Loop
from mlyard.tools import cache, catalog
from mlyard.tools.progress import say
from mlyard.tools.tool import install_all


@contextlib.contextmanager
def loop_of(name: str) -> Iterator[Loop]:
    """It works in a clone of its own, and reads only `mlyard:source` from this one."""
    api, stack = connection.open_stack(name)
    if not (source := stack.settings.source):
        raise MlyardError(f"Stack {name} follows no branch. Add `mlyard:source: {{git: URL}}` to its file.")
    if not api.get("Namespace", stack.namespace):
        raise MlyardError(f"Stack {name} has not been deployed yet. Run `mlyard up --stack {name}` once.")
    install_all(catalog.FOR_THE_ENGINE)
    if source.git == OWN_REPOSITORY:
        source = source.model_copy(update={"git": str(git.History(stack.root).common_folder())})
    state = connection.reading_engine(stack).state_folder
    assignment = Assignment(stack=name, namespace=stack.namespace, context=stack.context, source=source, state=state)
    home = cache.root() / "following" / builds.digest_of([str(stack.root), name])[:16]
    waiting = f"Waiting for another `mlyard reconcile` of stack {name} on this machine to end ..."
    with cache.locked(home / "lock", lambda: say(waiting)), tempfile.TemporaryDirectory() as private:
        yield Loop(api, assignment, home / "clone", Path(private))
