"""Programs for pods, which need only the base image."""

from support.files import app, job

# Each start adds a line to `starts` in the run's folder. It then ends as soon as the folder has a file `end`.
WAITING_JOB = """
import os, pathlib, sys, time
folder = pathlib.Path(os.environ["MLYARD_RUN_DIR"])
with (folder / "starts").open("a") as starts:
    print(os.environ["NVIDIA_VISIBLE_DEVICES"], file=starts)
while not (folder / "end").exists():
    time.sleep(0.2)
"""
# Python as a container's first process ignores SIGTERM, and each test would sit out the 30 s.
QUICK_TO_STOP = {"spec": {"terminationGracePeriodSeconds": 1}}


def waiting_job(yard, name, **fields):
    yard.write(f"apps/{name}/train.py", WAITING_JOB)
    return job(name, **{"volumes": {"/data": "data"}} | fields)


def file_server(name="web", **fields):
    command = ["python", "-m", "http.server", "8080", "--directory", "/srv"]
    return app(name, **{"command": command, "ports": {"http": 8080}, "podPatch": QUICK_TO_STOP} | fields)


def run_folder(yard, name):
    return yard.volume_folder("data") / "runs" / name / yard.status(name)["runId"]


def starts(folder):
    return (folder / "starts").read_text().splitlines() if (folder / "starts").exists() else []
