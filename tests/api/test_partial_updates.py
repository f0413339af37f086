"""`up` with the real Pulumi and provider, where it leaves out what has not changed."""

import os
import random
import signal
import subprocess

import pytest

from mlyard.api import resources
from mlyard.infra.engine import marks
from support import crashing, guest_stack
from support.files import app, volume
from support.guest_stack import NAMESPACE
from support.partial_updates import Deployer, Shuffler, check_random_changes
from support.yard import eventually


@pytest.fixture(scope="module")
def deployer():
    with guest_stack.on_an_api_server() as yard:
        yard.put(volume(protect=False), app("user", replicas=0, volumes={"/data": "data"}), app("other", replicas=0))
        yard.shuffler = Shuffler(yard, random.Random(6), with_experiments=True)
        yard.shuffler.change(10)
        yield Deployer(yard)


def noted(deployer):
    return resources.annotations_of(deployer.yard.api().get("Namespace", NAMESPACE))


def is_claimed(deployer):
    return noted(deployer).get(marks.MARK, "").startswith("claimed")


def test_with_nothing_to_change_pulumi_does_not_run_and_the_commit_is_noted(deployer):
    commit = deployer.yard.commit()
    assert (deployer.up(), "Deployed stack local: no changes" in deployer.said) == ("nothing", True)
    assert (noted(deployer)[resources.COMMIT], noted(deployer)[resources.APPLYING]) == (commit, commit)


def test_random_changes_and_the_edit_of_a_mounted_volume_leave_a_full_update_nothing_to_do(deployer):
    # Pulumi would take the volume's user for deleted, if the program left it out.
    deployer.yard.put(volume(protect=False, team="storage"))
    check_random_changes(deployer, deployer.yard.shuffler, rounds=2, edits=(4, 6))


@pytest.mark.long
def test_whatever_else_wrote_the_state_or_the_cluster_brings_one_full_update(deployer):
    yard, api = deployer.yard, deployer.yard.api()
    stock = (yard.root / "__main__.py").read_text()

    def own_program():
        yard.write("__main__.py", f"{stock}import pulumi\npulumi.ComponentResource('own:index:Thing', 'mine')\n")
        assert [deployer.up(), deployer.up()] == ["full", "full"]
        yard.write("__main__.py", stock)

    def targeted_by_hand():
        # That stores the new summary, and leaves the Deployment as it was.
        yard.put(app("other", replicas=0, env={"A": "1"}))
        deployer.pulumi("up", "--stack=local", "--yes", "--skip-preview", "--target=**::site")

    for cause in (
        own_program,
        targeted_by_hand,
        lambda: api.delete(api.get("Deployment", "other-server", NAMESPACE)),
        lambda: yard.set_stack(serviceAccounts={"trainer": {}}),
        lambda: deployer.up("--", "--diff"),
    ):
        cause()
        assert [deployer.up(), deployer.up()] == ["full", "nothing"]
        deployer.check_nothing_is_left_to_do()
    assert [deployer.up("--full"), deployer.up("--verbose")] == ["full", "nothing"]


@pytest.mark.long
def test_the_guards_refuse_before_a_partial_update(deployer):
    yard = deployer.yard
    yard.put(volume("kept"))
    assert deployer.up() == "partial"
    yard.remove("kept")
    assert "volume kept would be deleted" in yard.mlyard("up", code=3).stderr
    yard.put(volume("kept"))
    assert deployer.up() == "nothing"


@pytest.mark.long
def test_a_partial_update_that_another_overtakes_before_pulumi_locks_starts_again(deployer):
    yard, api = deployer.yard, deployer.yard.api()
    yard.put(app("overtaken", replicas=0))
    with crashing.start_up(yard, stderr=subprocess.PIPE) as up:
        while not (engines := crashing.named("pulumi", crashing.descendants(up.pid))):
            assert up.poll() is None
        os.kill(engine := engines[0], signal.SIGSTOP)
        api.patch(api.get("Namespace", NAMESPACE), {"metadata": {"annotations": {marks.MARK: "of another update"}}})
        os.kill(engine, signal.SIGCONT)
        said = up.communicate()[1].decode()
    assert (up.returncode, "Starting again" in said, deployer.up()) == (0, True, "nothing"), said
    deployer.check_nothing_is_left_to_do()


@pytest.mark.long
def test_partial_updates_that_are_killed_at_random_moments_converge(deployer):
    yard, chance = deployer.yard, random.Random(3)
    shuffler, kills = Shuffler(yard, chance, prefix="k"), 0
    for attempt in range(12):
        shuffler.change(3)
        yard.put(app("fleeting", replicas=0, ports={"http": 80}))
        if attempt % 2:
            moment = crashing.after(chance.uniform(0, 0.5), crashing.a_deployment_changes(yard.api(), NAMESPACE))
        else:
            moment = crashing.after(chance.uniform(0, 3), lambda: is_claimed(deployer))
        is_killed = crashing.kill_up(yard, moment, victims=chance.choice(["all", "engine"]))
        yard.remove("fleeting")
        kills += is_killed
        print(is_killed, deployer.up())
        eventually(lambda: yard.api().get("Service", "fleeting-server", NAMESPACE) is None)
        deployer.check_nothing_is_left_to_do()
        yard.mlyard("drift")
    assert kills >= 6
