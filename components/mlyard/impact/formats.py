"""Format the report as text and as Markdown.

Anyone who can open a pull request writes part of it. So in Markdown every string is either checked by the report's
models or set as code, where nothing is markup, a link or a mention.
"""

import collections
import re
from collections.abc import Iterator

from mlyard.impact.report import Change, Demand, Pool, Report, StackReport
from mlyard.model import Effect
from mlyard.text import printable, shortened

# GitHub allows 65,536 characters. These are bytes, which are never fewer.
COMMENT_BYTES = 64_000
_MOST_CAUSES = 6
_LONGEST_LINE = 300
_CUT = "\n_Cut to fit. `mlyard diff --objects` prints all of it._\n"


def as_text(report: Report, *, objects: bool = False) -> str:
    said = [f"Compared with {report.base}.", *(f"Note: {note}" for note in report.notes)]
    for stack in report.stacks:
        said += ["", f"{stack.name}: {summary(stack)}", *(f"  {line}" for line in lines(stack))]
        if objects:
            said += ["", *(line for change in stack.changes for line in change.diff.splitlines())]
    said += ["", "Pulumi's preview:", *report.pulumi.splitlines()] if report.pulumi else []
    return "\n".join(map(printable, said))


def lines(stack: StackReport) -> Iterator[str]:
    yield from (f"! {note}" for note in stack.notes)
    width = max((len(change.kind + change.name) + 1 for change in stack.changes), default=0)
    for change in stack.changes:
        subject = f"{change.kind} {change.name}"
        start = f"{change.effect:<12}  {subject:<{width}}  "
        first, *others = change.causes or [""]
        yield from (start + first, *(" " * len(start) + cause for cause in others))
        yield from (f"{'':<12}  ! {note}" for note in change.notes)
    yield from (f"{verb:<12}  {image}" for verb, images in _images(stack) for image in images)
    for pool in stack.pools if stack.changes else ():
        asked, capacity, cost = _cells(pool)
        gpus = "simulated GPUs" if pool.simulated else "GPUs"
        price = f", {cost} an hour" if cost else ""
        yield f"{'pool':<12}  {pool.name}: asks {asked} of {capacity} {gpus}{price}"


def as_markdown(report: Report, most_bytes: int = COMMENT_BYTES) -> str:
    """Fill the room by importance: each stack's summary, the changes by danger, and the folded parts last."""
    title = "## mlyard: " + ("the files have errors" if report.errors else f"changes against {_code(report.base)}")
    # Each piece has its priority, and its place in the page.
    pieces: list[tuple[int, str]] = [(0, f"{title}\n")]
    pieces += [(2, f"- {_code(each)}") for each in (*report.errors, *report.notes)]
    for stack in report.stacks:
        pieces += _stack_pieces(stack)
    if report.pulumi:
        pieces.append((30, _folded("Pulumi's preview", report.pulumi, "")))
    room, kept = most_bytes - len(_CUT.encode()), set()
    for index in sorted(range(len(pieces)), key=lambda index: pieces[index][0]):
        priority, piece = pieces[index]
        if (size := len(piece.encode()) + 1) <= room:
            room -= size
            kept.add(index)
        elif priority < 20:
            # A milder change must not appear where a worse one was left out.
            break
    page = "\n".join(piece for index, (_, piece) in enumerate(pieces) if index in kept) + "\n"
    return page + _CUT if len(kept) < len(pieces) else page


def summary(stack: StackReport) -> str:
    counts = collections.Counter(change.effect for change in stack.changes)
    return ", ".join(f"{counts[effect]} {effect}" for effect in Effect if counts[effect]) or "no change"


def _stack_pieces(stack: StackReport) -> Iterator[tuple[int, str]]:
    yield 1, f"\n### {_code(stack.name)}: {summary(stack)}\n"
    yield from ((2, f"- ⚠️ {_code(note)}") for note in stack.notes)
    yield from ((10 + change.effect.rank, _item(change)) for change in stack.changes)
    yield from ((19, f"- {verb} {_code(image)}") for verb, images in _images(stack) for image in images)
    if stack.changes and stack.pools:
        rows = [[f"`{pool.name}`{' (simulated)' if pool.simulated else ''}", *_cells(pool)] for pool in stack.pools]
        columns = 4 if any(row[3] for row in rows) else 3
        rows = [["Pool", "GPUs asked", "Capacity", "Cost an hour"], ["---"] * 4, *rows]
        yield 3, "\n" + "\n".join(f"| {' | '.join(row[:columns])} |" for row in rows)
    if stack.changes:
        yield 20, _folded("Kubernetes objects", "".join(change.diff for change in stack.changes), "diff")


def _item(change: Change) -> str:
    causes = [_code(cause) for cause in change.causes[:_MOST_CAUSES]]
    if len(change.causes) > _MOST_CAUSES:
        causes.append(f"and {len(change.causes) - _MOST_CAUSES} more")
    line = f"- {_sign(change)}**{change.effect}** {change.kind} {_code(change.name)}:"
    below = [_code(note) for note in change.notes[:_MOST_CAUSES]]
    if len(causes) == 1:
        line += f" {causes[0]}"
    else:
        below = causes + below
    return line + "".join(f"\n  - {each}" for each in below)


def _sign(change: Change) -> str:
    if change.effect is Effect.DELETES_DATA:
        return "🛑 "
    warns = change.effect.is_dangerous if change.warning is None else change.warning
    return "⚠️ " if warns else ""


def _images(stack: StackReport) -> list[tuple[str, list[str]]]:
    return [("builds", stack.builds), ("copies", stack.copies)]


def _cells(pool: Pool) -> list[str]:
    def change(before: str, after: str) -> str:
        return after if before == after else f"{before} → {after}"

    before, after = pool.before, pool.after
    asked = change(_gpus(before), _gpus(after))
    if after.asked > after.capacity:
        asked += " (too many at once)"
    costs = [_cost(before), _cost(after)]
    cost = "" if costs == ["-", "-"] else f"{change(*costs)} {pool.currency}"
    return [asked, change(str(before.capacity), str(after.capacity)), cost]


def _gpus(demand: Demand) -> str:
    return str(demand.asked) if demand.least is None else f"{demand.least} to {demand.asked}"


def _cost(demand: Demand) -> str:
    costs = [f"{each:.2f}" for each in (demand.least_cost_per_hour, demand.cost_per_hour) if each is not None]
    return " to ".join(costs) or "-"


def _code(text: str) -> str:
    text = printable(shortened(text, _LONGEST_LINE))
    ticks, pad = _ticks(text, 1), " " if "`" in text or not text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _folded(title: str, content: str, language: str) -> str:
    body = "\n".join(map(printable, content.splitlines()))
    fence = _ticks(body, 3)
    return f"\n<details><summary>{title}</summary>\n\n{fence}{language}\n{body}\n{fence}\n\n</details>"


def _ticks(text: str, least: int) -> str:
    """Return more backticks than any run of them in the text, which therefore cannot end its code."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall(r"`+", text))])
