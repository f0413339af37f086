"""The record of what has run, through an upgrade from 0.1.0 and through the loss of the cluster."""

import re
import subprocess

from support import CHECKOUT
from support.files import document, pool, volume
from support.programs import run_folder, starts, waiting_job
from support.yard import eventually, temporary_yard

RELEASE = "9fc5329"


def brief(name, command):
    return document("Job", name, image="python:3.11-slim-bookworm", command=[command], retries=0)


def facts(yard):
    kept = ("phase", "message", "startedAt", "endedAt", "failure")
    return {run["spec"]["submission"]: [run["status"].get(key) for key in kept] for run in yard.get("runs")}


def uids(yard):
    return {each["metadata"]["uid"] for each in yard.get("runs,jobsets,workloads,pods", "-lmlyard.dev/run-id")}


def test_an_upgrade_changes_no_run_and_the_manuals_backup_keeps_ended_jobs_from_running_again(tmp_path):
    archive = subprocess.check_output(["git", "archive", RELEASE, "components"], cwd=CHECKOUT)
    subprocess.run(["tar", "--extract"], input=archive, cwd=tmp_path, check=True)
    with temporary_yard() as yard:
        today, yard.env = yard.env, yard.env | {"PYTHONPATH": str(tmp_path / "components")}
        yard.mlyard("init")
        yard.put(pool(), volume(), brief("good", "true"), brief("bad", "false"))
        yard.put(waiting_job(yard, "going", workers={"gpus": 2}))
        yard.mlyard("up")
        eventually(lambda: starts(run_folder(yard, "going")))
        yard.put(waiting_job(yard, "queued", workers={"gpus": 2}))
        yard.mlyard("up")
        phases = {"bad": "Failed", "going": "Running", "good": "Succeeded", "queued": "Waiting"}
        eventually(lambda: {name: each[0] for name, each in facts(yard).items()} == phases)
        before = facts(yard), uids(yard)
        assert len(yard.get("pods", "-n", "mlyard-system", "-lmlyard.dev/name=mlyard-controller")) == 1

        yard.env = today
        yard.mlyard("up")
        yard.kubectl("wait", "runs", "-lmlyard.dev/name in (good, bad)", "--for=condition=Finished", "--timeout=120s")
        yard.kubectl("wait", "runs", "-lmlyard.dev/name=going", "--for=condition=Running", "--timeout=120s")
        assert uids(yard) == before[1]
        # The simulated device plugin restarts, so for a moment the queued run waits for another reason.
        eventually(lambda: facts(yard) == before[0], 30)
        (run_folder(yard, "going") / "end").touch()
        eventually(lambda: starts(run_folder(yard, "queued")))
        assert len(starts(run_folder(yard, "going"))) == 1

        manual = (CHECKOUT / "docs/production.md").read_text().partition("## Backups")[2]
        back_up, restore = re.findall(r"(?s)```sh\n(.*?)```", manual)
        before = facts(yard)
        yard.in_shell(back_up)
        state = tmp_path / "state"
        yard.sandbox.pulumi_state.rename(state)
        yard.mlyard("sandbox", "delete", "--yes")
        yard.mlyard("sandbox", "start")
        state.replace(yard.sandbox.pulumi_state)
        yard.in_shell(f'mlyard() {{ {yard.mlyard_command[0]} -m mlyard "$@"; }}\n{restore}')
        yard.kubectl("wait", "runs", "--all", "--for=condition=Finished", "--timeout=120s")
        after = facts(yard)
        assert (after.pop("queued")[0], before.pop("queued")[0]) == ("Cancelled", "Running")
        assert (after, yard.get("jobsets")) == (before, [])
