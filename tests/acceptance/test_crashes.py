"""Many kills and many random edits, on a sandbox of their own."""

import random

import pytest

from support import crashing, observing
from support.files import app, pool, volume
from support.programs import starts
from support.random_edits import Editor
from support.yard import eventually, temporary_yard

KILLS = 20


@pytest.fixture(scope="module")
def yard():
    """The first `up` is itself killed, as soon as Helm has begun to install JobSet or Kueue."""
    with temporary_yard() as made:
        made.mlyard("init")
        made.put(pool(), volume())
        made.mlyard("sandbox", "start")
        api = made.api()
        assert crashing.kill_up(made, lambda: api.list("Secret", "mlyard-system", {"status": "pending-install"}))
        made.recovery = made.mlyard("up").text
        yield made


def test_a_first_up_that_is_killed_while_helm_installs_converges(yard):
    assert "Cleared revision 1 of the Helm release" in yard.recovery
    crashing.check_converged(yard)


def test_twenty_kills_at_random_moments_converge(yard):
    chance, api = random.Random(4), yard.api()
    editor = Editor(yard, chance, jobs=("k1", "k2"), volumes=())
    (kept := eventually(lambda: yard.mlyard("wait", "data") and yard.volume_folder("data")) / "kept").write_text("mine")
    editor.edit_some()
    yard.mlyard("up")
    bulk, kills, mended = [], 0, 0
    for attempt in range(3 * KILLS):
        # Every other round changes enough objects to run without checkpoints.
        if attempt % 2:
            for name in bulk:
                yard.remove(name)
            bulk = [f"bulk-{attempt}-{number}" for number in range(12)]
            yard.put(*(app(name, replicas=0, ports={"http": 80}) for name in bulk))
        editor.edit_some()
        yard.put(app("fleeting", replicas=0, ports={"http": 80}))
        # Start-up takes most of the time, so most kills are timed from the first write, whatever the machine's speed.
        is_writing, victims = chance.random() < 0.75, chance.choice(["all", "all", "engine"])
        seconds = chance.uniform(0, 1 if is_writing else 6)
        start = crashing.a_deployment_changes(api) if is_writing else lambda: True
        kills += crashing.kill_up(yard, crashing.after(seconds, start), victims=victims)
        yard.remove("fleeting")
        editor.edit_some(share=0.3)
        said = yard.mlyard(chance.choice(["up", "recover"])).text
        steps = [word for word in ("Removing", "Refreshing", "Deleted") if word in said]
        print(f"{victims}, {seconds:.1f} s after the {'first write' if is_writing else 'start'}:", steps)
        mended += "Refreshing" in steps or "Deleted" in steps
        crashing.check_converged(yard)
        for name in editor.specs.keys() & {"k1", "k2"}:
            folder = kept.parent / "runs" / name / yard.resolve().specs[name].run_id
            eventually(lambda folder=folder: starts(folder))
        crashing.check_no_run_started_twice(yard, ["k1", "k2"])
        if kills == KILLS:
            break
    assert (kills, kept.read_text()) == (KILLS, "mine")
    assert mended >= KILLS / 4
    for name in [*bulk, *editor.specs]:
        yard.remove(name)


def test_diff_and_preview_predict_what_up_does_over_many_edits(yard):
    observing.check_predictions(yard, Editor(yard, random.Random(2)), rounds=12)
