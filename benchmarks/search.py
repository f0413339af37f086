"""Count trials until within 5% of the best, on recorded tables: `search.py FOLDER` (see docs/benchmarks.md).

Optuna is measured beside mlyard if it is installed, with its Gaussian-process sampler if PyTorch is too.
"""

import contextlib
import csv
import functools
import importlib.util
import json
import os
import re
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

# Small matrices are slower on several threads.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

from mlyard.tuning.goals import Constraint, Goal, Observation, key_of
from mlyard.tuning.search import Search
from mlyard.tuning.space import Space

Table = list[Observation]
SEEDS, MOST_TRIALS = 9, 100


def rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text().splitlines()))


def parvagpu(file: Path) -> Iterator[Observation]:
    for row in rows(file):
        point = {name: row[name] for name in ("Mig instance", "Batch size", "Workload Number")}
        total = float(row["Throughput"]) * int(row["Workload Number"])
        metrics = {"total": total, "perSlice": total / int(row["Mig instance"]), "latency": float(row["Latency"])}
        yield Observation(point, metrics if total else None)


def fast_gshare(file: Path) -> Iterator[Observation]:
    for row in rows(file):
        point = {name: json.loads(row["limitations"])[name] for name in ("GPU_QUOTA", "GPU_SM")}
        share, qps = float(point["GPU_QUOTA"]) * float(point["GPU_SM"]), float(row["value"])
        yield Observation(point, {"perShare": qps / share} if qps > 0 else None)


def model_analyzer(file: Path, model: str) -> Iterator[Observation]:
    for row in (row for row in rows(file) if row["model"] == model):
        point = {name: row[name] for name in ("instance_count", "max_batch_size", "concurrency")}
        yield Observation(point, {"qps": float(row["perf_throughput"]), "p99": float(row["perf_latency_p99"])})


def values_in(table: Table) -> dict[str, list[str]]:
    return {name: sorted({each.point[name] for each in table}, key=float) for name in table[0].point}


def mlyard(
    table: Table, goal: Goal, seed: int, history: list[Table], algorithm: str = "model"
) -> Iterator[Observation]:
    by_point, done = {key_of(each.point): each for each in table}, []
    search = Search(Space(values_in(table), [each.point for each in table]), goal, algorithm, seed, history)
    while point := search.suggest(done):
        done.append(by_point[key_of(point)])
        yield done[-1]


def optuna(table: Table, goal: Goal, seed: int, history: list[Table], sampler: str) -> Iterator[Observation]:
    """It gets ordered parameters, the constraint, and the log of the objective. A point asked for twice is free."""
    import optuna as library

    library.logging.set_verbosity(library.logging.ERROR)
    make = getattr(library.samplers, sampler)
    chosen = make(seed=seed, n_startup_trials=5, constraints_func=lambda trial: trial.user_attrs["excess"])
    study, values = library.create_study(direction="maximize", sampler=chosen), values_in(table)
    by_point, seen = {key_of(each.point): each for each in table}, set()
    worst = min(each.metrics[goal.metric] for each in table if each.metrics)
    for _ in range(MOST_TRIALS):
        trial = study.ask()
        key = key_of({name: each[trial.suggest_int(name, 0, len(each) - 1)] for name, each in values.items()})
        metrics = by_point[key].metrics
        trial.set_user_attr("excess", [np.log(metrics[c.metric] / c.bound) if metrics else 1 for c in goal.constraints])
        study.tell(trial, np.log(metrics[goal.metric] if metrics else worst))
        if key not in seen:
            seen.add(key)
            yield by_point[key]


def noisy(table: Table, share: float, seed: int) -> Table:
    rng = np.random.default_rng(seed)
    return [Observation(p, m and {k: v * np.exp(share * rng.normal()) for k, v in m.items()}) for p, m in table]


def report(
    what: str,
    tables: dict[str, Table],
    goal: Goal,
    method: Callable[..., Iterable[Observation]],
    *,
    learn: bool = False,
    noise: float = 0,
    seeds: int = SEEDS,
) -> None:
    medians = {}
    for name, table in tables.items():
        ranking = goal.ranking(table)
        good = {key_of(each.point) for each in ranking if each.value >= 0.95 * ranking[0].value}
        history = [each for other, each in tables.items() if learn and family(other) != family(name)]
        counts = []
        for seed in range(seeds):
            tried = enumerate(method(noisy(table, noise, seed), goal, seed, history), 1)
            counts.append(
                next((n for n, each in tried if key_of(each.point) in good or n > MOST_TRIALS), MOST_TRIALS + 1)
            )
        medians[name] = statistics.median(counts)
    worst = max(medians, key=medians.__getitem__)
    print(
        f"{what}: median {statistics.median(medians.values()):g}, worst {medians[worst]:g} ({worst});",
        *medians.values(),
        flush=True,
    )


def family(name: str) -> str:
    return re.match("[a-z]+", name)[0]


def time_a_large_space() -> None:
    space, goal = (
        Space({name: [str(n) for n in range(1, 11)] for name in "abcdef"}),
        Goal("y", True, (Constraint("z", 200),)),
    )
    search, done, seconds = Search(space, goal), [], []
    for _ in range(60):
        started = time.perf_counter()
        point = search.suggest(done)
        seconds.append(time.perf_counter() - started)
        x = np.array([float(each) for each in point.values()])
        done.append(Observation(point, {"y": float(np.prod(x / (1 + (x / 6) ** 3))), "z": float(x @ x)}))
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"a suggestion among {space.size:,} points: at most {max(seconds):.2f} s in 60 trials, {memory:.0f} MB")


time_a_large_space()
for folder in map(Path, sys.argv[1:2]):
    main = {file.stem: list(parvagpu(file)) for file in sorted(folder.glob("parvagpu/*.csv"))}
    shares = {
        f.stem: list({key_of(o.point): o for o in fast_gshare(f)}.values())
        for f in sorted(folder.glob("fast-gshare/*.csv"))
    }
    titan = folder / "model-analyzer/titan-rtx.csv"
    triton = {model: list(model_analyzer(titan, model)) for model in sorted({row["model"] for row in rows(titan)})}
    headline = Goal("perSlice", True, (Constraint("latency", 0.1),))
    cases = {
        "ParvaGPU, per slice at 0.1 s": (main, headline),
        "ParvaGPU, per slice at 0.02 s": (main, Goal("perSlice", True, (Constraint("latency", 0.02),))),
        "ParvaGPU, total at 0.2 s": (main, Goal("total", True, (Constraint("latency", 0.2),))),
        "FaST-GShare, per share": (shares, Goal("perShare")),
        "Model Analyzer, p99 of 20 ms": (triton, Goal("qps", True, (Constraint("p99", 20),))),
    }
    for name, case in cases.items():
        report(f"{name}, random", *case, functools.partial(mlyard, algorithm="random"))
        report(f"{name}, mlyard", *case, mlyard)
        report(f"{name}, mlyard with history", *case, mlyard, learn=True, seeds=3)
    report("with 5% noise, mlyard", main, headline, mlyard, noise=0.05)
    report("with 5% noise, mlyard with history", main, headline, mlyard, learn=True, noise=0.05)
    for sampler, needs in (("TPESampler", "optuna"), ("GPSampler", "torch")):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ModuleNotFoundError):
            if importlib.util.find_spec(needs):
                report(f"Optuna's {sampler}", main, headline, functools.partial(optuna, sampler=sampler), seeds=3)
