"""Record the commit that a stack has deployed, and keep a shared stack on committed work that moves forward.

The commit is an annotation on the stack's namespace, and not Pulumi's: a new commit alone is no change to preview.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from mlyard import documents
from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.content import git
from mlyard.errors import RefusedError
from mlyard.model.settings import LOCAL_STACK
from mlyard.model.source import OWN_REPOSITORY
from mlyard.repo import Repository
from mlyard.repo.reading import spec_files
from mlyard.resolved import ResolvedStack, Stack
from mlyard.text import shown

ALLOW = "MLYARD_ALLOW"
RECONCILING = "MLYARD_RECONCILING"
"""Is set in the reconciler's own updates, whose commit may name another branch for it to follow."""
_MOST_NAMED = 5


def is_allowed(guard: str) -> bool:
    return guard in os.environ.get(ALLOW, "").split(",")


def check(api: Api, stack: ResolvedStack) -> None:
    if found := list(refusals(api, stack)):
        raise RefusedError.because(found)


def refusals(api: Api, stack: ResolvedStack) -> Iterator[str]:
    if stack.name == LOCAL_STACK and not stack.settings.source:
        return
    history = git.History(stack.root)
    head = history.commit()
    if head is None:
        if not is_allowed("dirty"):
            yield f"stack {stack.name} takes only committed work, and {history.why_missing('HEAD')}. Commit first."
        return
    if (files := _uncommitted(history, stack)) and not is_allowed("dirty"):
        named = ", ".join(files[:_MOST_NAMED]) + (", ..." if len(files) > _MOST_NAMED else "")
        yield f"the tree is dirty: {named}. Commit or stash that, or pass `--allow dirty`."
    noted = resources.annotations_of(api.get("Namespace", stack.namespace) or {"metadata": {}})
    if not (resources.SUSPENDED in noted or os.environ.get(RECONCILING)):
        yield from _undone_by_the_reconciler(history, stack, is_dirty=bool(files))
    deployed = noted.get(resources.COMMIT, head).removesuffix(resources.DIRTY)
    if deployed == head or is_allowed("older"):
        return
    # Where neither descends from the other, as after a squash or in a clone that is behind, their dates decide.
    fork = history.merge_base(head, deployed) if history.commit(deployed) else None
    if fork == head or (fork != deployed and history.time_of(head) < int(noted.get(resources.COMMIT_TIME, 0))):
        fix = "Pull, or undo with `git revert`, or pass `--allow older`."
        yield f"commit {git.short(head)} is older than the deployed {git.short(deployed)}. {fix}"


def _undone_by_the_reconciler(history: git.History, stack: Stack, *, is_dirty: bool) -> Iterator[str]:
    if not (source := stack.settings.source):
        return
    is_own = source.git == OWN_REPOSITORY
    tips = f"refs/heads/{source.branch}" if is_own else f"refs/remotes/*/{source.branch}"
    follows, suspend = f"stack {stack.name} follows {source.branch}", f"`mlyard suspend --stack {stack.name}`"
    if not history.head_is_at(tips):
        fix = f"Check out {source.branch}" if is_own else "Push it, or pull"
        yield f"{follows}, and this commit is not its newest. {fix}; or first run {suspend}."
    elif is_dirty and is_allowed("dirty"):
        yield f"{follows}, so uncommitted work would be undone at once. Commit it, or first run {suspend}."


def describe(stack: ResolvedStack) -> dict[str, str | None]:
    """Return the annotations that say what is being deployed."""
    history = git.History(stack.root)
    if (head := history.commit()) is None:
        return {resources.COMMIT: None, resources.COMMIT_TIME: None}
    mark = resources.DIRTY if _uncommitted(history, stack) else ""
    return {resources.COMMIT: head + mark, resources.COMMIT_TIME: str(history.time_of(head))}


def note(api: Api, stack: Stack, annotations: dict[str, str | None]) -> None:
    api.patch({"kind": "Namespace", "metadata": {"name": stack.namespace}}, {"metadata": {"annotations": annotations}})


def forget(api: Api, stack: Stack) -> None:
    if api.get("Namespace", stack.namespace):
        note(api, stack, {resources.COMMIT: None, resources.COMMIT_TIME: None, resources.UPDATING: None})


def _uncommitted(history: git.History, stack: ResolvedStack) -> list[str]:
    """Return edits, and those new files that the stack reads: a CI job leaves others beside them."""
    repository = Repository(stack.root)
    stack_files = set(map(repository.stack_path, repository.stack_names))
    contexts = [context for each in stack.specs.values() for context in each.builds.values()]
    bundles = {bundle.digest: bundle for each in stack.specs.values() for bundle in each.code.values()}.values()
    sources = [*(context.sources for context in contexts), *(bundle.files.values() for bundle in bundles)]
    read = {file.path for files in sources for file in files if file.blob is None} | {repository.stack_path(stack.name)}
    tops = [stack.root / top for top in spec_files.SPEC_FOLDERS]
    new = [
        file
        for file in history.untracked()
        if file in read or ("__pycache__" not in file.parts and any(map(file.is_relative_to, tops)))
    ]
    # Pulumi adds its salt to a stack file during the very `up` that checks it.
    edited = [file for file in history.edited() if file not in stack_files or _has_new_config(history, file)]
    elsewhere = [file for file in read if not file.is_relative_to(stack.root)]
    for folder in {each.folder for each in contexts if each.folder} | {each.folder for each in bundles}:
        if not folder.is_relative_to(stack.root) and folder.is_relative_to(repository.tree.top):
            elsewhere += [file for file in git.History(folder).edited() if not file.is_relative_to(stack.root)]
    return sorted({shown(os.path.relpath(file, stack.root)) for file in [*edited, *new, *elsewhere]})


def _has_new_config(history: git.History, file: Path) -> bool:
    committed = history.content("HEAD", file)
    old, new = (documents.parse(raw, "", []) for raw in (os.fsencode(committed or ""), file.read_bytes()))
    if not (committed and old and new and isinstance(old[0].data, dict) and isinstance(new[0].data, dict)):
        return True
    return bool(old[0].data.get("config") != new[0].data.get("config"))
