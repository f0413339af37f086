"""The reconciler in its pod, against a Git server with a login."""

import base64
import random
import time

import pytest

from mlyard.api import resources
from mlyard.api.updates import Outcome
from support import crashing, followed
from support.files import app, document, job, volume
from support.followed import NAMESPACE
from support.programs import starts, waiting_job
from support.yard import eventually

KILLS = 20
GENERATOR = """
import glob, os
from mlyard import generator, spec

logins = glob.glob("/var/run/secrets/*/*/*") + glob.glob("/sandbox*") + glob.glob("/tmp/*/kubeconfig")
for file in glob.glob("/proc/*/environ") + glob.glob("/shown/clone/.git/config"):
    try:
        logins += [file for word in (b"MLYARD_GIT_TOKEN=", b"Authorization") if word in open(file, "rb").read()]
    except OSError:
        pass
server = {"image": "python:3.11-slim-bookworm", "replicas": 0}
generator.add(spec.App(name="made", description=f"{os.getuid()} {logins}", services={"server": server}))
"""
DOCKERFILE = """
FROM python:3.11-slim-bookworm
RUN useradd --uid 1234 --create-home trainer && pip install six && test ! -e /var/run/secrets
USER 1234
"""
# This runs in the reconciler's own container, and ends the first process there whose command line has the word.
KILL = """
import os, sys
for pid in sorted(int(each) for each in os.listdir("/proc") if each.isdecimal()):
    words = open(f"/proc/{pid}/cmdline").read().split("\\0")
    if pid not in (1, os.getpid()) and sys.argv[1] in map(os.path.basename, [words[0], *words[2:4]]):
        os.kill(pid, 9)
        sys.exit(0)
sys.exit(1)
"""
VICTIMS = {
    "container": "mlyard.reconciler",
    "pod": "mlyard.reconciler",
    "step": "mlyard.reconciler.steps",
    "engine": "pulumi",
}


@pytest.fixture(scope="module")
def stack():
    with followed.stack() as made:
        yield made


def in_the_pod(stack, *command, **options):
    return stack.yard.kubectl("exec", "-n", resources.SYSTEM_NAMESPACE, stack.pods()[0], "--", *command, **options)


def test_it_builds_without_docker_and_neither_builds_nor_generators_see_a_login(stack):
    yard = stack.yard
    yard.write("apps/made/app.py", GENERATOR)
    yard.write("apps/built/docker/Dockerfile", DOCKERFILE + "RUN exit 7\n")
    yard.write("apps/built/train.py", "import os, six; assert os.getuid() == 1234")
    yard.write("models/coded/train.py", "print('shipped')")
    yard.put(job("built", "Job", image={"build": "docker"}), job("coded", "Job", code="../../models/coded"))
    assert "exit status 7" in stack.until(stack.push(), Outcome.FAILED).message
    assert not stack.api.list("Submission", NAMESPACE)

    yard.write("apps/built/docker/Dockerfile", DOCKERFILE)
    commit = stack.push()
    stack.until(commit)
    for name in ("built", "coded"):
        yard.mlyard("wait", name, "--timeout=120")
    assert yard.get("deployment", "made-server")["metadata"]["annotations"]["mlyard.dev/description"] == "65532 []"
    eventually(lambda: stack.host.statuses(commit)[-1][0] == "success")

    yard.set_stack(pins={"made": commit})
    stack.until(stack.push())
    yard.set_stack(pins=None)
    (yard.root / "apps/made/app.py").unlink()
    stack.until(stack.push())
    stored = [stack.now().record.model_dump_json(), yard.kubectl("get", "secrets", "--output=yaml").stdout]
    stored += [file.read_text() for file in yard.sandbox.pulumi_state.rglob("*.json")]
    for spelling in (stack.host.token, base64.b64encode(stack.host.token.encode()).decode()):
        assert not any(spelling in each for each in stored)


def test_a_broken_commit_a_lost_volume_a_force_push_and_an_outage_each_change_nothing(stack):
    yard, good = stack.yard, stack.now().deployed
    yard.put(document("Volume", "more"))
    stack.until(stack.push(), Outcome.INVALID)
    yard.remove("more")
    yard.remove("data")
    assert "volume data would be deleted" in stack.until(stack.push(), Outcome.REFUSED).message
    yard.git("reset", "--hard", f"{good}~1")
    assert "is older" in stack.until(stack.host.push(yard, "--force"), Outcome.REFUSED).message
    script = f"import urllib.request as it; print(it.urlopen('http://localhost:{resources.METRICS_PORT}').read())"
    assert 'mlyard_source_update_failing{stack="local"} 1.0' in in_the_pod(stack, "python", "-c", script).stdout

    stack.api.delete(stack.api.get("Service", "gitea", "default"))
    eventually(lambda: stack.now().record.unreachable, 400)
    yard.git("reset", "--hard", good)
    yard.put(volume("more"))
    fix = stack.push()
    assert (stack.now().deployed, "cannot be fetched" in yard.mlyard("status").stdout) == (good, True)
    stack.serve_git()
    stack.until(fix)
    assert stack.now().troubles() == []


def test_an_up_during_its_update_waits_and_finds_nothing_to_do(stack):
    stack.yard.put(*(app(f"many-{number}", replicas=0) for number in range(5)))
    commit = stack.push()
    stack.until(commit, Outcome.DEPLOYING)
    said = stack.yard.mlyard("up").stderr
    assert ("Waiting for the update of mlyard-reconciler" in said, "no changes" in said) == (True, True), said
    assert stack.until(commit).tries == 1
    crashing.check_converged(stack.yard)


def test_it_replaces_itself_and_a_commit_with_a_wrong_token_cannot_lock_it_out(stack):
    [first] = stack.pods()
    stack.set_source(driftInterval="1h")
    stack.until(stack.push())
    [second] = eventually(lambda: first not in stack.pods() and stack.pods())

    stack.yard.mlyard("secret", "set", "git-token", stdin="a-wrong-token")
    assert "cannot start" in stack.until(stack.push(), Outcome.FAILED).message
    stack.yard.git("revert", "--no-edit", "HEAD")
    stack.until(stack.host.push(stack.yard))
    eventually(lambda: stack.pods() == [second])


def test_twenty_kills_at_random_moments_converge_with_no_job_run_twice(stack):
    yard, chance, kills, seconds = stack.yard, random.Random(5), 0, None
    (kept := yard.volume_folder("data") / "kept").write_text("mine")
    for number in range(3 * KILLS):
        yard.put(waiting_job(yard, "k1", kind="Job", env={"ROUND": str(number)}))
        # Every fourth round changes enough objects to run without checkpoints.
        names = [f"round-{number}-{each}" for each in range(12 if number % 4 == 3 else 2)]
        yard.put(*(app(name, replicas=0, ports={"http": 80}) for name in names))
        commit = stack.push()
        stack.until(commit, Outcome.DEPLOYING)
        began = time.monotonic()
        # The first round shows how long one takes on this machine. Most kills come once objects are being written.
        if seconds:
            victim, is_writing = chance.choice(list(VICTIMS)), chance.random() < 0.6
            start = crashing.a_deployment_changes(stack.api) if is_writing else lambda: True
            moment = crashing.after(chance.uniform(0, 0.3 if is_writing else seconds), start)
            while not moment() and stack.now().deployed != commit:
                time.sleep(0.02)
            [pod] = stack.pods()
            code = in_the_pod(stack, "python", "-S", "-c", KILL, VICTIMS[victim], code=None).returncode
            if victim == "pod":
                yard.kubectl("delete", "pod", pod, "-n", resources.SYSTEM_NAMESPACE, "--grace-period=0", "--force")
        update = stack.until(commit, seconds=600)
        if seconds:
            # A kill counts only if it cost the update a try.
            kills += update.tries > 1
            print(f"{victim} ({code}), {'writing' if is_writing else 'anywhere'}: {update.tries} tries, {kills} kills")
        seconds = seconds or time.monotonic() - began
        crashing.check_converged(yard)
        folder = kept.parent / "runs/k1" / yard.resolve().specs["k1"].run_id
        eventually(lambda folder=folder: starts(folder))
        crashing.check_no_run_started_twice(yard, ["k1"])
        for name in names:
            yard.remove(name)
        if kills == KILLS:
            break
    assert (kills, kept.read_text()) == (KILLS, "mine")


def test_without_a_builder_it_waits_for_the_images_that_build_pushes(stack):
    stack.yard.set_stack(images={"builder": "none"})
    stack.until(stack.push())
    stack.yard.write("apps/elsewhere/docker/Dockerfile", "FROM python:3.11-slim-bookworm\nENV BUILT=elsewhere\n")
    stack.yard.put(app("elsewhere", image={"build": "docker"}, replicas=0))
    commit = stack.push()
    assert "/elsewhere:" in stack.until(commit, Outcome.WAITING).message
    assert "Built and pushed elsewhere:" in stack.yard.mlyard("build").stderr
    stack.until(commit)
    assert "has every image" in stack.yard.mlyard("build").stderr


def test_a_commit_that_removes_it_is_left_to_a_person_whose_up_leaves_nothing_of_it(stack):
    stack.yard.set_stack(source=None)
    assert "removes the reconciler" in stack.until(stack.push(), Outcome.REFUSED).message
    stack.yard.mlyard("up")
    eventually(lambda: not stack.pods())
    assert "Follows" not in stack.yard.mlyard("status").stdout
    assert resources.RECONCILER not in stack.yard.kubectl("get", "clusterrolebindings,secrets,configmaps", "-A").stdout
