"""Compare the working tree with an earlier commit."""

from mlyard.content import git
from mlyard.errors import MlyardError
from mlyard.impact import comparison
from mlyard.impact.report import Report, StackReport
from mlyard.impact.summaries import StackSummary
from mlyard.problems import InvalidError, Problem, has_errors
from mlyard.repo import Repository
from mlyard.resolved import ResolvedStack
from mlyard.spec import Spec

_MAIN_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "HEAD")
_COMMITS_TO_LOOK_BACK = 10


def diff(repository: Repository, ref: str | None, names: list[str]) -> Report:
    """Report what merging would do to these stacks, or to all. Without `ref`, the merge is into the main branch."""
    stacks, problems = [], []
    for name in names or repository.stack_names:
        try:
            stacks.append(repository.resolve(name))
        except InvalidError as error:
            problems += error.problems
    if problems:
        raise InvalidError(problems)
    commit, described, notes = _base(repository.history, ref)
    reports = [_against(repository, commit, stack) for stack in stacks]
    if commit and not names and (base := _at(repository, commit)):
        left = "its file is removed, which stops and deletes nothing; run mlyard destroy before you merge"
        removed = [name for name in base.stack_names if name not in repository.stack_names]
        reports += [StackReport(name=name, notes=[left]) for name in removed]
    reports.sort(key=lambda each: (each.changes[0].effect.rank if each.changes else float("inf"), each.name))
    return Report(base=described, stacks=reports, notes=notes)


def _base(history: git.History, ref: str | None) -> tuple[str | None, str, list[str]]:
    """Return the commit to compare with, its description, and what the reader should know of it."""
    if history.top() is None:
        raise MlyardError(history.why_missing(ref or "HEAD"))
    ref = ref or next(filter(history.commit, _MAIN_BRANCHES), None)
    # For the first push of a branch, GitHub gives zeros as the commit before it.
    if ref is None or not ref.strip("0") or (ref == "HEAD" and not history.commit()):
        return None, "an empty repository", []
    if (commit := history.commit(ref)) is None:
        raise MlyardError(f"There is no base to compare with: {history.why_missing(ref)}")
    # What the base has gained since the branch left it is no part of this change.
    fork = history.merge_base(commit, "HEAD")
    notes = [] if fork else [f"no commit is shared with {ref} here, so what it has gained shows as undone"]
    commit = fork or commit
    return commit, git.short(commit) if commit.startswith(ref) else f"{ref} at {git.short(commit)}", notes


def _against(repository: Repository, commit: str | None, stack: ResolvedStack) -> StackReport:
    before, problems = _stack_at(repository, commit, stack.name) if commit else (None, [])
    notes = []
    if commit and has_errors(problems):
        # A stack with errors cannot have been deployed, so the cluster still has the one before.
        for earlier in repository.history.line_of(commit, _COMMITS_TO_LOOK_BACK)[1:]:
            candidate, found = _stack_at(repository, earlier, stack.name)
            if candidate and not has_errors(found):
                before = candidate
                notes = [f"the base has errors, so this compares with the last valid commit, {git.short(earlier)}"]
                break
        else:
            files = ", ".join(sorted({each.file for each in problems if each.severity == "error"}))
            notes = [f"the base has errors in {files}, so what depends on those shows as new"]
            before = before and _without_what_cannot_render(before, problems)
    report = comparison.compare(stack, StackSummary.of(before) if before else StackSummary(), StackSummary.of(stack))
    return report.model_copy(update={"notes": notes + report.notes})


def _without_what_cannot_render(stack: ResolvedStack, problems: list[Problem]) -> ResolvedStack:
    faulty = {problem.file for problem in problems if problem.severity == "error"}
    specs = {name: each for name, each in stack.specs.items() if each.document.start.file not in faulty}
    while broken := [name for name, each in specs.items() if not _needs(each.spec) <= specs.keys()]:
        specs = {name: each for name, each in specs.items() if name not in broken}
    return ResolvedStack(stack.project, stack.name, stack.root, stack.settings, specs)


def _needs(model: Spec) -> set[str]:
    return model.made_from | set(getattr(model, "after", ()))


def _at(repository: Repository, commit: str) -> Repository | None:
    try:
        return repository.at(commit)
    except InvalidError:
        return None


def _stack_at(repository: Repository, commit: str, name: str) -> tuple[ResolvedStack | None, list[Problem]]:
    try:
        base = repository.at(commit)
    except InvalidError as error:
        return None, error.problems
    return base.resolve_partly(name) if base and name in base.stack_names else (None, [])
