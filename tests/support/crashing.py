"""Killing `up`, and checking that the next one leaves nothing wrong."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from mlyard import render
from support.programs import starts
from support.yard import eventually

KINDS = "deployments,services,submissions,pvc,secrets,serviceaccounts,configmaps,networkpolicies"


def descendants(pid):
    children = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, file.read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def named(name, among):
    found = []
    for pid in among:
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                found.append(pid)
    return found


def start(yard, *arguments, stderr=subprocess.DEVNULL):
    # Where a shell has started the tests in the background, the command would otherwise ignore Ctrl-C.
    command = ["env", "--default-signal=INT", *yard.mlyard_command, *arguments]
    return subprocess.Popen(command, cwd=yard.root, env=yard.env, stdout=subprocess.DEVNULL, stderr=stderr)


def start_up(yard, *options, stderr=subprocess.DEVNULL):
    return start(yard, "up", *options, stderr=stderr)


@contextlib.contextmanager
def only_the_engine_left(yard, moment):
    """Start `up`, kill the command once `moment()` is true, and pause its engine so that it cannot end early."""
    with start_up(yard) as up:
        eventually(moment)
        started = descendants(up.pid)
        engine = named("pulumi", started)[0]
        os.kill(engine, signal.SIGSTOP)
        up.kill()
    try:
        yield started
    finally:
        os.kill(engine, signal.SIGCONT)


def kill_up(yard, moment, *options, victims="all"):
    """Start `up`, and once `moment()` is true kill `all` its processes, or only the `engine`.

    Return False if it ended first.
    """
    with start_up(yard, *options) as up:
        while not (is_due := moment()) and up.poll() is None:
            time.sleep(0.01)
        engine = descendants(up.pid)
        for pid in (
            {"all": [up.pid, *engine], "engine": named("pulumi", engine)[:1] or [up.pid]}[victims] if is_due else ()
        ):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    return up.returncode != 0


def after(seconds, begun):
    """Return a moment that is due so long after `begun()` is first true."""
    started = None

    def is_due():
        nonlocal started
        started = started or (begun() and time.monotonic())
        return started and time.monotonic() > started + seconds

    return is_due


def a_deployment_changes(api, namespace="mlyard-local"):
    def generations():
        found = api.list("Deployment", namespace, metadata_only=True)
        return {(each["metadata"]["uid"], each["metadata"]["generation"]) for each in found}

    before = generations()
    return lambda: not generations() <= before


def check_converged(yard):
    """The cluster has exactly the wanted objects, as wanted, Pulumi agrees, and no run has started twice."""
    wanted = {
        (obj["kind"], obj["metadata"]["name"]): obj
        for obj in render.objects(yard.resolve())
        if obj["metadata"].get("namespace") == "mlyard-local"
    }

    def live():
        found = yard.get(KINDS, "-lmlyard.dev/stack=local,!mlyard.dev/run-id")
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in found}

    # An unrecorded volume is spared, even if its spec has gone.
    eventually(
        lambda: {key for key in live() if key in wanted or key[0] != "PersistentVolumeClaim"} == wanted.keys(), 30
    )
    for key, obj in live().items():
        if key[0] == "Submission":
            assert obj["spec"]["runId"] == wanted[key]["spec"]["runId"]
        if key[0] == "Deployment":
            pods = [each["spec"]["template"]["spec"] for each in (obj, wanted[key])]
            assert len({str((pod.get("hostname"), pod["containers"][0].get("env"))) for pod in pods}) == 1
            assert obj["spec"]["replicas"] == wanted[key]["spec"]["replicas"]
    script = "pulumi preview --stack local --expect-no-changes; pulumi stack export --stack local"
    assert "pending_operations" not in yard.in_shell(script).stdout
    yard.mlyard("drift")


def check_no_run_started_twice(yard, names):
    for name in names:
        for folder in (yard.volume_folder("data") / "runs" / name).glob("*"):
            assert len(starts(folder)) <= 1, folder
