"""Projects that know nothing of mlyard train to the end with one short spec, and their results come back."""

import json
import shutil
import subprocess
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import CHECKOUT
from support.files import Files, job, spark_job, volume
from support.yard import eventually, temporary_yard

PROJECTS = Path(__file__).parent / "projects"
UV = shutil.which("uv") or CHECKOUT / ".uv/bin/uv"


@pytest.fixture(scope="module")
def yard():
    with temporary_yard() as yard:
        yard.mlyard("init")
        yard.put(volume())
        yield yard


def add(yard, name, spec):
    """Write a spec, which must be short, and deploy it."""
    text = "apiVersion: mlyard/v1\n" + textwrap.dedent(spec).lstrip()
    assert len(text.splitlines()) <= 12
    yard.write(f"apps/{name}/app.yaml", text)
    assert yard.problems() == []
    yard.mlyard("up")


def metrics_once_done(yard, name):
    yard.mlyard("wait", name)
    metrics = yard.status(name)["metrics"]
    assert all(key in yard.mlyard("status", name).stdout for key in metrics)
    return metrics


def on_the_copy(yard, name, path, script):
    """Bring a file back, and run a script beside that copy in the job's own image. Return what it prints."""
    folder = yard.root / "apps" / f"load-{name}"
    folder.mkdir()
    yard.mlyard("cp", f"{name}:{path}", str(folder))
    [submission] = [o for o in json.loads(yard.mlyard("render", name, "--format=json").stdout) if "runId" in o["spec"]]
    pod = submission["spec"]["template"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]
    (folder / "train.py").write_text(script)
    yard.put(job(folder.name, "Job", image=pod["containers"][0]["image"], code=".", retries=0))
    yard.mlyard("up")
    yard.mlyard("wait", folder.name)
    printed = yard.mlyard("logs", folder.name).stdout
    shutil.rmtree(folder)
    return printed


def test_a_package_with_a_hydra_tree(yard):
    shutil.copytree(PROJECTS / "digits", yard.root / "models/digits")
    spec = """
        kind: Job
        name: digits
        code: ../../models/digits
        module: digits.train
        args: [model.max_iter=200, report=$(MLYARD_RESULT_FILE)]
        image: {python: "3.11", requirements: pyproject.toml}
        outputs: [logs]
        volumes: {/data: data}
    """
    add(yard, "digits", spec)
    assert metrics_once_done(yard, "digits")["accuracy"] > 0.9
    assert "train.log" in yard.mlyard("ls", "digits:logs/train").stdout
    script = "import joblib; print('classes', len(joblib.load('model.joblib').classes_))"
    assert "classes 10" in on_the_copy(yard, "digits", "logs/train/model.joblib", script)


def test_flat_scripts_resume_on_two_workers_after_a_kill(yard):
    shutil.copytree(PROJECTS / "charlm", yard.root / "models/charlm")
    # Debian's PyTorch is a quarter of the size of PyPI's, which brings CUDA.
    spec = """
        kind: Job
        name: charlm
        framework: pytorch
        code: ../../models/charlm
        program: train.py
        args: [config/small.py, pause=0.1, "report='$(MLYARD_RESULT_FILE)'"]
        image: {python: "3.11", packages: [python3-torch]}
        workers: {replicas: 2}
        outputs: [out]
        volumes: {/data: data}
    """
    add(yard, "charlm", spec)
    eventually(
        (yard.volume_folder("data") / "runs/charlm" / yard.status("charlm")["runId"] / "out/ckpt.pt").exists, 600
    )
    yard.kubectl("delete", "pod", yard.get("pods", "-lmlyard.dev/name=charlm")[-1]["metadata"]["name"], "--now")
    metrics = metrics_once_done(yard, "charlm")
    assert 0 < metrics["resumed_at"] < 300
    assert (metrics["workers"], metrics["loss"] < 0.5) == (2, True)
    assert "step 300" in on_the_copy(
        yard, "charlm", "out/ckpt.pt", "import torch; print('step', torch.load('ckpt.pt')['step'])"
    )


def test_a_monorepo_whose_job_and_server_share_a_library(yard):
    shutil.copytree(PROJECTS / "shop", yard.root, dirs_exist_ok=True)
    server = """
        kind: App
        name: shop
        services:
          server:
            code: {path: ../.., exclude: [/apps, /models, /ranker]}
            program: serving/server.py
            image: {python: "3.11"}
            ports: {http: 8080}
    """
    add(yard, "shop", server)
    trainer = """
        kind: TensorFlowJob
        name: ranker
        code: {path: ../.., exclude: [/apps, /models, /serving]}
        program: ranker/train.py
        args: [--metrics, $(MLYARD_RESULT_FILE)]
        image: {build: ../.., dockerfile: ranker/docker/Dockerfile, target: training}
        outputs: [export]
        volumes: {/data: data}
    """
    add(yard, "ranker", trainer)
    assert metrics_once_done(yard, "ranker")["accuracy"] > 0.9
    assert yard.ask("shop", body={"price": 50, "rating": 4}) == [0.5, 0.8]
    yard.mlyard("cp", "ranker:export/ranker.keras", str(yard.root.parent))
    assert zipfile.ZipFile(yard.root.parent / "ranker.keras").testzip() is None
    script = "import keras; print('weights', keras.saving.load_model('ranker.keras').count_params())"
    assert "weights 3" in on_the_copy(yard, "ranker", "export/ranker.keras", script)

    yard.commit()
    yard.write("libs/features/__init__.py", "def of_item(price, rating):\n    return [price, rating]\n")
    assert (yard.effects(), yard.diff().builds) == ({"ranker": "reruns", "shop": "restarts"}, [])
    yard.git("restore", "libs")


def test_a_program_of_another_repository_that_downloads_its_model(yard):
    other = Files(shutil.copytree(PROJECTS / "topics", yard.root.parent / "topics"))
    spec = f"""
        kind: Job
        name: topics
        code: {{git: "{other.root.as_uri()}", commit: {other.commit()}}}
        program: fit.py
        args: [$(MLYARD_RESULT_FILE)]
        image: {{python: "3.11", requirements: requirements.txt}}
        outputs: [model]
        volumes: {{/data: data}}
    """
    add(yard, "topics", spec)
    assert metrics_once_done(yard, "topics")["accuracy"] >= 0.75
    yard.mlyard("cp", "topics:model/centres.npy", str(yard.root.parent))
    assert np.load(yard.root.parent / "centres.npy").shape == (2, 384)


@pytest.mark.parametrize(("tool", "command"), [("uv", ["lock"]), ("poetry", ["tool", "run", "poetry", "lock"])])
def test_an_image_has_the_versions_that_a_lock_names(yard, tool, command):
    project = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["{}"]\n'
    file = yard.write(f"apps/{tool}/pyproject.toml", project.format("idna==3.6"))
    subprocess.run([UV, *command], cwd=file.parent, check=True)
    file.write_text(project.format("idna>=3"))
    subprocess.run([UV, *command], cwd=file.parent, check=True)
    yard.write(f"apps/{tool}/train.py", "import idna; print('idna', idna.__version__)")
    yard.put(job(tool, "Job", code=".", image={"python": "3.11", "requirements": "pyproject.toml"}, retries=0))
    yard.mlyard("up")
    yard.mlyard("wait", tool)
    assert "idna 3.6" in yard.mlyard("logs", tool).stdout


def test_spark_executors_import_the_code_and_read_its_files(yard):
    yard.write("apps/words/requirements.txt", "pyspark==4.3.0\n")
    yard.write("apps/words/conf/word.txt", "shipped")
    yard.write("apps/words/words/read.py", "def word(_):\n    return open('conf/word.txt').read()\n")
    main = """
        from pyspark.sql import SparkSession
        from . import read
        print("executors said", SparkSession.builder.getOrCreate().sparkContext.range(2).map(read.word).collect())
    """
    yard.write("apps/words/words/main.py", main)
    image = {"python": "3.11", "requirements": "requirements.txt", "packages": ["openjdk-17-jre-headless"]}
    small = {"executors": {"replicas": 1, "cpu": "100m"}, "driver": {"cpu": "100m"}, "retries": 0}
    yard.put(spark_job("words", code=".", program=None, module="words.main", image=image, **small))
    yard.mlyard("up")
    yard.mlyard("wait", "words")
    assert "executors said ['shipped', 'shipped']" in yard.mlyard("logs", "words").stdout
