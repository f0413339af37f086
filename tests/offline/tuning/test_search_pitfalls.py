"""Each test sets one trap that a search is known to fall into."""

import itertools
import json
import math
import statistics

import numpy as np
import pytest

from mlyard.tuning import models, replay
from mlyard.tuning.goals import Constraint, Goal, Observation, key_of
from mlyard.tuning.search import Constants, Search
from mlyard.tuning.space import Space
from support import CHECKOUT

GOAL = Goal("y")
TABLES = CHECKOUT.parent / "shared/corpus/surfaces"


def numbers(count):
    return [str(2**n) for n in range(count)]


def step(text):
    return math.log2(float(text))


def table_of(values, measure):
    return [Observation(point, measure(point)) for point in Space(values).in_order()]


def trials_until_good(table, goal=GOAL, seeds=5):
    """Return the median over seeds. A search is cut off after 40 trials."""
    ranking = goal.ranking(table)
    good = {key_of(each.point) for each in ranking if each.value >= 0.95 * ranking[0].value}
    searches = (enumerate(replay.trials(table, goal, "model", seed), 1) for seed in range(seeds))
    return statistics.median(next(n for n, each in tried if n > 40 or key_of(each.point) in good) for tried in searches)


def test_a_region_that_runs_out_of_memory_takes_few_trials():
    """The rate rises towards the region, so the model of the objective alone would try all of it."""

    def measure(point):
        batch, copies = step(point["batch"]), step(point["copies"])
        return None if batch + copies > 8 else {"y": 1.2**batch * 1.15**copies}

    table = table_of({"batch": numbers(10), "copies": numbers(8)}, measure)
    searches = [list(replay.trials(table, GOAL, "model", seed, stop_early=True)) for seed in range(5)]
    failed = statistics.median(sum(each.metrics is None for each in tried) for tried in searches)
    assert failed <= sum(each.metrics is None for each in table) / 3
    assert all(GOAL.ranking(tried)[0].value >= 0.95 * GOAL.ranking(table)[0].value for tried in searches)


def test_parameters_that_do_not_matter_are_discounted():
    rng = np.random.default_rng(0)
    x, at = rng.uniform(-1, 1, (30, 6)), rng.uniform(-1, 1, (200, 6))
    prediction = models.of_metric(models.Data(x, np.sin(3 * x[:, 0]), at, np.arange(6)), rng)
    assert np.abs(prediction.mean - np.sin(3 * at[:, 0])).mean() < 0.1


def test_a_rate_that_a_bottleneck_caps_is_predicted_from_few_trials():
    space = Space({"batch": numbers(9), "copies": numbers(4), "gpus": numbers(4)})
    points = list(space.in_order())
    loads = np.array([float(each["batch"]) * float(each["copies"]) / float(each["gpus"]) for each in points])
    x, rates = space.coordinates(points), np.log(np.minimum(loads, 16))

    def error(seed, bend):
        rng = np.random.default_rng(seed)
        tried = rng.choice(len(points), 12, replace=False)
        data = models.Data(x[tried], rates[tried], x, space.parameter_of_axis, space.log_of_unit)
        return np.abs(models.of_metric(data, rng, bend=bend).mean - rates).mean()

    with_a_bend, without = (statistics.median(error(seed, bend) for seed in range(9)) for bend in (Constants().bend, 0))
    assert with_a_bend < 0.6 * without


def test_the_search_asks_the_model_with_its_bend():
    table = table_of({"a": numbers(9), "b": numbers(9)}, lambda point: {"y": min(step(point["a"]), 4) + 1})
    with_a_bend, without = (
        list(itertools.islice(replay.trials(table, GOAL, "model", 0, constants=each), 10))
        for each in (Constants(), Constants(bend=0))
    )
    assert with_a_bend != without


def test_categories_are_learned_one_by_one_and_not_as_combinations():
    speeds = {"gpu": [1, 4, 2, 0.5, 3, 1.5], "framework": [1, 0.3, 0.6, 2, 1.4], "dtype": [1, 1.5, 0.7], "log": [1] * 4}
    values = {name: [f"v{n}" for n in range(len(each))] for name, each in speeds.items()}
    table = table_of(values, lambda point: {"y": math.prod(speeds[name][int(v[1])] for name, v in point.items())})
    # Random search needs about 60.
    assert trials_until_good(table) <= 14


def test_a_trial_tells_about_the_names_that_share_a_word_with_its_own():
    families = {"c5": 1.0, "c6": 1.2, "m5": 0.6, "m6": 0.7, "r5": 0.3, "r6": 0.35, "g5": 2.0, "g6": 2.6}
    sizes = {"small": 0.3, "medium": 0.5, "large": 0.8, "xlarge": 1.0, "metal": 0.4}
    speeds = {f"{family}.{size}": families[family] * sizes[size] for family in families for size in sizes}
    table = table_of({"machine": list(speeds)}, lambda point: {"y": speeds[point["machine"]]})
    # Random search needs 20, and so does a model to which the names mean nothing.
    assert trials_until_good(table, seeds=9) <= 10


def test_a_name_of_many_words_is_no_further_from_the_middle_than_another():
    values = ["none", "Q4_0", "Q4_K_M", "Q4_K_S", "Q5_K_M", "q8_0", "量子化-8", "", "--"]
    coordinates = Space({"quantization": values}).coordinates([{"quantization": each} for each in values])
    assert np.linalg.norm(coordinates, axis=1) == pytest.approx(1)
    assert len(np.unique(coordinates, axis=0)) == len(values)


def test_long_names_that_share_very_many_words_make_few_axes():
    rng = np.random.default_rng(0)
    values = [" ".join(f"--flag{n}" for n in range(500) if rng.random() < 0.5) for _ in range(20)]
    assert len(Space({"args": values}).parameter_of_axis) < 100


def test_numbers_keep_their_order_beside_a_name():
    def measure(point):
        return {"y": 0.5 if point["threads"] == "auto" else math.exp(-abs(math.log(int(point["threads"]) / 48)) * 3)}

    # Random search needs about 40.
    assert trials_until_good(table_of({"threads": ["auto", *map(str, range(1, 81))]}, measure)) <= 12


def test_zero_does_not_crowd_the_small_choices_together():
    values = ["0", "1", "10", "100", "1000"]
    gaps = np.diff(Space({"wait": values}).coordinates([{"wait": each} for each in values])[:, 0])
    assert gaps.min() > gaps.max() / 4


def test_a_cliff_of_many_orders_of_magnitude_does_not_hide_the_peak_beside_it():
    def measure(point):
        a, b = step(point["a"]), step(point["b"])
        return {"y": math.exp(-((a - 3) ** 2 + (b - 8) ** 2) / 12) * (1e-6 if a + b > 12 else 1)}

    # Random search needs about 100.
    assert trials_until_good(table_of({"a": numbers(14), "b": numbers(14)}, measure)) <= 16


def test_the_unit_of_a_metric_does_not_change_the_search():
    def order(unit):
        def measure(point):
            return {"y": unit * math.exp(-((step(point["a"]) - 2) ** 2) - (step(point["b"]) - 5) ** 2 / 2)}

        table = table_of({"a": numbers(8), "b": numbers(8)}, measure)
        return [each.point for each in itertools.islice(replay.trials(table, GOAL, "model", 0), 8)]

    assert order(1e-6) == order(1e9)


def test_a_constraint_is_predicted_from_the_objective_that_it_depends_on():
    rng = np.random.default_rng(0)
    points, throughput = rng.uniform(-1, 1, (40, 2)), rng.normal(size=40)
    latency = points[:, 0] - throughput
    data = models.Data(points[:10], latency[:10], points[10:], np.arange(2))
    assert np.abs(models.of_metric(data, rng, covariate=throughput).mean - latency[10:]).max() < 0.2


def test_one_lucky_measurement_does_not_end_the_search():
    """The rate rises with the size, and the largest sizes are untried. One measurement of many is 60% too high."""
    rng = np.random.default_rng(0)
    sizes = [size for size in range(1, 9) for _ in range(4)]
    done = [Observation({"size": str(n)}, {"y": n**0.3 * math.exp(0.1 * rng.normal())}) for n in sizes]
    done.append(Observation({"size": "9"}, {"y": 1.6 * 9**0.3}))
    done += [Observation({"size": "10"}, {"y": 10**0.3 * factor}) for factor in (0.9, 0.95, 1.05, 1.1)]
    space = Space({"size": [str(n) for n in range(1, 13)]})
    assert Search(space, GOAL, stop_early=True).suggest(done) is not None


def test_a_search_goes_on_from_trials_that_it_did_not_choose():
    """After an upgrade, it finds a baseline outside the space, repeats, failures and a trial that is still going."""
    space = Space({"batch": numbers(6), "dtype": ["fp16", "int8"]})
    goal = Goal("y", True, (Constraint("ms", 50),))
    results = [("3", "fp32", 9, 5), ("4", "fp16", 12, 8), ("4", "fp16", 13, 9), ("32", "int8", 90, 70)]
    done = [Observation({"batch": batch, "dtype": dtype}, {"y": y, "ms": ms}) for batch, dtype, y, ms in results]
    done += [
        Observation({"batch": "32", "dtype": "fp16"}, None),
        Observation({"batch": "1", "dtype": "fp16"}, {"y": 3}),
    ]
    pending = [{"batch": "8", "dtype": "int8"}]
    first, after_a_restart = (Search(space, goal, "model", 7, [], stop_early=True).suggest(done, pending) for _ in "12")
    assert first == after_a_restart
    assert first["batch"] in ("8", "16")
    assert first not in pending


def test_a_table_too_large_to_score_whole_is_searched_near_its_best_rows():
    values = {name: numbers(12) for name in "abcd"}
    rows = list(Space(values).in_order())
    best = dict.fromkeys("abcd", "8")
    found = Space(values, rows).candidates(np.random.default_rng(0), [best])
    assert len(found) < len(rows) / 5
    assert all(best | {name: value} in found for name in "abcd" for value in ("4", "16"))


@pytest.mark.skipif(not TABLES.exists(), reason="the published tables are not in this repository")
def test_published_tables_with_categories_take_far_fewer_trials_than_chance():
    needed, rows = [], []
    for entry in json.loads((TABLES / "index.json").read_text()):
        if "hardware" in entry["parameters"]:
            goal = Goal(entry["maximize"], True, (replay.constraint(entry["constraint"]),))
            table = replay.read(TABLES / entry["file"], entry["parameters"], goal)
            needed.append(trials_until_good(table, goal, seeds=3))
            rows.append(len(table))
    # With one good row, random search needs half the rows.
    assert sum(needed) < sum(rows) / 8
