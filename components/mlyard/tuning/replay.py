"""Run a search against recorded results: a table with one row for each measurement."""

import collections
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mlyard.errors import MlyardError
from mlyard.problems import InvalidError, Problem
from mlyard.tuning import table_rows
from mlyard.tuning.goals import Constraint, Goal, Observation, Point, key_of, number_in
from mlyard.tuning.search import Constants, Search
from mlyard.tuning.space import Space

_NOT_MEASURED = ("", "nan", "na", "n/a", "null")
# The search needs memory for every pair of a name and a row. An experiment allows as many values.
_MOST_NAMES = 1000


def constraint(text: str) -> Constraint:
    found = re.fullmatch(r"(.+?)\s*([<>])=?\s*([^<>=]+)", text.strip())
    if not found or (bound := number_in(found[3])) is None:
        raise MlyardError(f"{text!r} is not a constraint; write one such as 'latency<=0.1', in the column's own unit")
    return Constraint(found[1], bound, found[2] == "<")


def read(path: Path, parameters: Sequence[str], goal: Goal) -> list[Observation]:
    """Read a table from a file. Of a huge file, only enough is read to refuse it."""
    with path.open("rb") as stream:
        return table(stream.read(table_rows.MOST_BYTES + 1), str(path), parameters, goal)


def table(raw: bytes, file: str, parameters: Sequence[str], goal: Goal) -> list[Observation]:
    """Return one observation for each configuration. A row with no objective is a failed trial."""
    needed = [goal.metric, *(each.metric for each in goal.constraints)]
    header, rows, has_decimal_commas, problems = table_rows.split(raw, file, [*parameters, *needed])
    by_point = collections.defaultdict(list)
    for line, cells in rows:
        point, metrics = {}, {}
        for name, cell in zip(header, cells, strict=True):
            if name in parameters:
                point[name] = cell
                if not cell:
                    problems.append(Problem(file, line, name, "is empty; every row needs its value"))
                if name not in needed:
                    continue
            number = number_in(cell.replace(",", ".") if has_decimal_commas else cell)
            if number is not None:
                metrics[name] = number
            elif name in needed and cell.lower() not in _NOT_MEASURED:
                problems.append(Problem(file, line, name, f"{cell!r} is not a number; empty it for a failed trial"))
        in_order = {name: point[name] for name in parameters if name in point}
        by_point[key_of(point)].append(Observation(in_order, metrics if goal.metric in metrics else None))
    problems += _too_many_names([repeats[0].point for repeats in by_point.values()], parameters, file)
    if problems or not by_point:
        raise InvalidError(problems or [Problem(file, 1, "", "has no rows; add one for each configuration")])
    return [_combined(repeats, goal) for repeats in by_point.values()]


def _too_many_names(points: Sequence[Point], parameters: Sequence[str], file: str) -> Iterator[Problem]:
    for parameter in parameters:
        values = {point.get(parameter, "") for point in points}
        if (count := sum(number_in(each) is None for each in values)) > _MOST_NAMES:
            fault = f"has {count:,} different names, and the limit is {_MOST_NAMES:,}"
            yield Problem(file, 1, parameter, f"{fault}; if it only labels the rows, leave it out of --parameters")


def _combined(repeats: Sequence[Observation], goal: Goal) -> Observation:
    """Average the measurements of one configuration. As in an experiment, it has to meet the goal every time."""
    for each in repeats:
        if len(repeats) == 1 or not goal.is_met(each.metrics):
            return each
    values = collections.defaultdict(list)
    for each in repeats:
        for name, value in (each.metrics or {}).items():
            values[name].append(value)
    return Observation(repeats[0].point, {name: statistics.mean(each) for name, each in values.items()})


def trials(
    recorded: Sequence[Observation],
    goal: Goal,
    algorithm: str,
    seed: int,
    history: Sequence[Sequence[Observation]] = (),
    *,
    stop_early: bool = False,
    constants: Constants | None = None,
) -> Iterator[Observation]:
    """Yield the rows in the order in which the search asks for them."""
    values: Mapping[str, list[str]] = {
        name: list(dict.fromkeys(each.point[name] for each in recorded)) for name in recorded[0].point
    }
    space = Space(values, [each.point for each in recorded])
    search = Search(space, goal, algorithm, seed, history, stop_early, constants or Constants())
    by_point, done = {key_of(each.point): each for each in recorded}, list[Observation]()
    while point := search.suggest(done):
        done.append(by_point[key_of(point)])
        yield done[-1]
