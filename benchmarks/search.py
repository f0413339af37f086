"""Count trials until one is within 5% of a table's best: `search.py FOLDER` (see docs/benchmarks.md).

Optuna is measured beside mlyard if it is installed, with its Gaussian-process sampler if PyTorch is too.
"""

import argparse
import functools
import importlib.util
import itertools
import json
import math
import os
import re
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Small matrices are slower on several threads.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import search_tables
from search_tables import Case

from mlyard.tuning import replay
from mlyard.tuning.goals import Constraint, Goal, Observation, key_of
from mlyard.tuning.search import Constants, Search
from mlyard.tuning.space import Space

SEEDS, MOST_TRIALS = 21, 100
CHOICES = [Constants(*each) for each in itertools.product((0.5, 1.0), (0.1, 0.3), (0.0, 0.7))]

Method = Callable[[Case, int], Iterable[Observation]]
Counts = dict[tuple[str, str], list[int]]
"""The trials that each seed needed, by source and table."""


def mlyard(case: Case, seed: int, **options: object) -> Iterator[Observation]:
    return replay.trials(case.table, case.goal, options.pop("algorithm", "model"), seed, **options)


def with_noise(case: Case, seed: int) -> Iterator[Observation]:
    rng = np.random.default_rng(seed)
    table = [
        Observation(point, metrics and {name: value * math.exp(0.05 * rng.normal()) for name, value in metrics.items()})
        for point, metrics in case.table
    ]
    return mlyard(case._replace(table=table), seed)


def with_history(cases: Sequence[Case], case: Case, seed: int) -> Iterator[Observation]:
    """Learn from the source's other tables, except those of the same model family."""
    family = re.match("[a-z]+", case.name)[0]
    history = [each.table for each in cases if each.source == case.source and not each.name.startswith(family)]
    return mlyard(case, seed, history=history)


def trials_needed(case: Case, tried: Iterable[Observation]) -> int:
    """Return one more than the most trials if the search is cut off, or stops, before it has a good point."""
    ranking = case.goal.ranking(case.table)
    good = {key_of(each.point) for each in ranking if each.value >= 0.95 * ranking[0].value}
    numbered = enumerate(itertools.islice(tried, MOST_TRIALS), 1)
    return next((number for number, each in numbered if key_of(each.point) in good), MOST_TRIALS + 1)


def measure(cases: Sequence[Case], method: Method, seeds: int = SEEDS) -> Counts:
    with ProcessPoolExecutor() as pool:
        counts = pool.map(functools.partial(measure_one, method=method, seeds=seeds), cases)
        return {(case.source, case.name): each for case, each in zip(cases, counts, strict=True)}


def measure_one(case: Case, method: Method, seeds: int) -> list[int]:
    return [trials_needed(case, method(case, seed)) for seed in range(seeds)]


def measure_optuna(cases: Sequence[Case], sampler: str, cache: Path | None) -> Counts:
    known, counts = json.loads(cache.read_text()) if cache and cache.exists() else {}, {}
    for case, seed in itertools.product(cases, range(SEEDS)):
        key = f"{sampler}/{case.source}/{case.name}/{seed}"
        if key not in known:
            if not all(map(importlib.util.find_spec, ["optuna", "torch"] if sampler == "GPSampler" else ["optuna"])):
                return {}
            import search_optuna

            known[key] = trials_needed(case, search_optuna.trials(case, seed, sampler))
            if cache:
                cache.write_text(json.dumps(known))
        counts.setdefault((case.source, case.name), []).append(known[key])
    return counts


def by_source(counts: Counts) -> dict[str, Counts]:
    sources: dict[str, Counts] = {}
    for (source, table), each in counts.items():
        sources.setdefault(source, {})[source, table] = each
    return sources


def geometric_mean(counts: Counts) -> float:
    """Give each source the same weight, however many tables it has."""
    return statistics.geometric_mean(
        statistics.geometric_mean(itertools.chain(*tables.values())) for tables in by_source(counts).values()
    )


def best_choice(results: dict[Constants, Counts], without: str | None = None) -> Constants:
    def cost(choice: Constants) -> float:
        return geometric_mean({key: each for key, each in results[choice].items() if key[0] != without})

    return min(results, key=cost)


def report(what: str, counts: Counts) -> None:
    print(what)
    for source, tables in {**by_source(counts), "all": counts}.items():
        medians = {table: statistics.median(each) for (_, table), each in tables.items()}
        worst = max(medians, key=medians.__getitem__)
        middle = f"median {statistics.median(medians.values()):g}, geometric mean {geometric_mean(tables):.1f}"
        print(f"  {source}: {middle}, worst {medians[worst]:g} ({worst})", flush=True)


def compare(cases: Sequence[Case], cache: Path | None) -> None:
    report("Random", measure(cases, functools.partial(mlyard, algorithm="random")))
    for sampler in ("TPESampler", "GPSampler"):
        if counts := measure_optuna(cases, sampler, cache):
            report(f"Optuna's {sampler}", counts)
    results = {choice: measure(cases, functools.partial(mlyard, constants=choice)) for choice in CHOICES}
    for choice, counts in results.items():
        print(f"{choice}: geometric mean {geometric_mean(counts):.2f}")
    held_out: Counts = {}
    sources = by_source(results[Constants()])
    for source in sources if len(sources) > 1 else ():
        choice = best_choice(results, without=source)
        print(f"Without {source}, the best are {choice}")
        held_out |= by_source(results[choice])[source]
    if held_out:
        report("mlyard, each source with the constants chosen without it", held_out)
    report(f"mlyard, with {best_choice(results)}, the best on all sources", results[best_choice(results)])


def vary(cases: Sequence[Case]) -> None:
    report("mlyard with 5% noise", measure(cases, with_noise, seeds=3))
    # The two tables of MOOT have different parameters, so one cannot be the history of the other.
    related = [each for each in cases if each.source != "moot"]
    report("mlyard with history", measure(related, functools.partial(with_history, cases), seeds=3))
    counts = list(itertools.chain(*measure(cases, functools.partial(mlyard, stop_early=True), seeds=3).values()))
    print(
        f"When it may stop early, {sum(n <= MOST_TRIALS for n in counts)} of {len(counts)} searches find a good point"
    )


def time_a_large_space(parameters: int, trials: int) -> None:
    space = Space({f"p{number}": [str(n) for n in range(1, 11)] for number in range(parameters)})
    search, done, seconds = Search(space, Goal("y", True, (Constraint("z", 33 * parameters),))), [], []
    random = Search(space, search.goal, "random")
    for number in range(1, trials + 1):
        # The time grows with the number of trials, so it is enough to use the model for every fifth.
        started = time.process_time()
        point = (random if number % 5 else search).suggest(done)
        seconds.append(time.process_time() - started)
        x = np.array([float(each) for each in point.values()])
        metrics = {"y": float(np.prod(x / (1 + (x / 6) ** 3))), "z": float(x @ x)}
        done.append(Observation(point, metrics if x[0] * x[1] < 60 else None))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"A suggestion among 10^{parameters} points: at most {max(seconds):.2f} s in {trials} trials, {memory:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="the tables; without them, only the time is measured")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps Optuna's results for the next run")
    parser.add_argument("--only", choices=["time", "compare", "vary"], help="run one part")
    arguments = parser.parse_args()
    if arguments.only in (None, "time"):
        time_a_large_space(6, 60)
        time_a_large_space(20, 200)
    if arguments.folder is None:
        return
    if not (cases := search_tables.read(arguments.folder)):
        parser.error(f"{arguments.folder} has no tables; docs/benchmarks.md lists the files that it should hold")
    if arguments.only in (None, "compare"):
        compare(cases, arguments.cache)
    if arguments.only in (None, "vary"):
        vary(cases)


if __name__ == "__main__":
    main()
