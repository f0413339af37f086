"""Run a search against recorded results: a table with one row for each configuration."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence

from mlyard.errors import MlyardError
from mlyard.problems import InvalidError, Problem, suggestion
from mlyard.text import decode
from mlyard.tuning.goals import Constraint, Goal, Observation, key_of, number_in
from mlyard.tuning.search import Search
from mlyard.tuning.space import Space


def constraint(text: str) -> Constraint:
    found = re.fullmatch(r"(.+?)\s*([<>])=?\s*([^<>=]+)", text.strip())
    if not found or (bound := number_in(found[3])) is None:
        raise MlyardError(f"{text!r} is not a constraint; write one such as 'latency<=0.1', in the column's own unit")
    return Constraint(found[1], bound, found[2] == "<")


def table(raw: bytes, file: str, parameters: Sequence[str], goal: Goal) -> list[Observation]:
    """Read the rows. One with no objective is a failed trial. Of rows that repeat a point, the first counts."""
    text = decode(raw, "replace").lstrip()
    heading = next((line for line in text.splitlines() if parameters[0].lower() in line.lower()), text)
    delimiter = max(",;\t", key=heading.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InvalidError([Problem(file, reader.line_num, "", f"is not CSV: {error}")]) from None
    needed = [goal.metric, *(each.metric for each in goal.constraints)]
    spelling = {name.lower(): name for name in (*parameters, *needed)}
    # A title may stand above the header.
    start = next((n for n, (_, cells) in enumerate(rows) if spelling.keys() & set(map(str.lower, cells))), 0)
    first_row = rows[start][1] if rows else []
    header = [cell if cell in spelling.values() else spelling.get(cell.lower(), cell) for cell in first_row]
    missing = [name for name in (*parameters, *needed) if name not in header]
    problems = [Problem(file, 1, name, f"there is no such column; {suggestion(name, header)}") for name in missing]
    found: dict[object, Observation] = {}
    for line, cells in rows[start + 1 :] if not problems else ():
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        numbers = {name: number_in(cell.replace(",", ".") if delimiter == ";" else cell) for name, cell in row.items()}
        for name in needed:
            if numbers[name] is None and row[name].lower() not in ("", "nan", "na", "n/a", "null"):
                message = f"{row[name]!r} is not a number; empty it for a failed trial"
                problems.append(Problem(file, line, name, message))
        empty = [name for name in parameters if not row[name]]
        problems += [Problem(file, line, name, "is empty; every row needs its value") for name in empty]
        measured = [name for name in numbers if name not in parameters or name in needed]
        metrics = {name: each for name in measured if (each := numbers[name]) is not None}
        point = {name: row[name] for name in parameters}
        found.setdefault(key_of(point), Observation(point, metrics if goal.metric in metrics else None))
    if problems or not found:
        raise InvalidError(problems or [Problem(file, 1, "", "has no rows; add one for each configuration")])
    return list(found.values())


def trials(
    recorded: Sequence[Observation],
    goal: Goal,
    algorithm: str,
    seed: int,
    history: Sequence[Sequence[Observation]] = (),
    *,
    stop_early: bool = False,
) -> Iterator[Observation]:
    """Yield the rows in the order in which the search asks for them."""
    values: Mapping[str, list[str]] = {
        name: list(dict.fromkeys(each.point[name] for each in recorded)) for name in recorded[0].point
    }
    search = Search(Space(values, [each.point for each in recorded]), goal, algorithm, seed, history, stop_early)
    by_point, done = {key_of(each.point): each for each in recorded}, list[Observation]()
    while point := search.suggest(done):
        done.append(by_point[key_of(point)])
        yield done[-1]
