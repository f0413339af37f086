"""The GPU check and the driver's path, through the real launcher, with stand-ins for the frameworks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlyard.runtime import launch
from support.files import Files, job, pool, spark_job, volume

RUNTIME = Path(launch.__file__).parent
TENSORFLOW = """
import os, sys
from types import SimpleNamespace as Part

def devices(kind):
    print("I0000 1 dso_loader.cc:55] Successfully opened dynamic library libcudart.so.12", file=sys.stderr)
    print("I0000 1 dso_loader.cc:59] Could not load dynamic library 'libcudnn.so.9'", file=sys.stderr)
    print("external/xla/cuda/cuda_status.cc:50", file=sys.stderr)
    return [kind] * int(os.environ.get("TF_SEES", 0))

test, config = Part(is_built_with_cuda=lambda: True), Part(experimental=Part(list_physical_devices=devices))
"""
TORCH = """
import os
from types import SimpleNamespace as Part

def init():
    if "TORCH_WORKS" not in os.environ:
        raise RuntimeError("The NVIDIA driver on your system is too old")

cuda = Part(init=init, device_count=lambda: 2)
"""
STARTED = 7


@pytest.fixture
def pod(tmp_path):
    files = Files(tmp_path)
    files.write("site/tensorflow.py", TENSORFLOW)
    files.write("site/torch/__init__.py", TORCH)

    def python(*arguments, **variables):
        own = {"ROLE": "worker", "INDEX": "0", "RUN_DIR": str(tmp_path / "run"), "CLUSTER": "{}", "CHECK_GPUS": "2"}
        env = {f"MLYARD_{name}": value for name, value in own.items()} | {"PYTHONPATH": f"{tmp_path}/site:{RUNTIME}"}
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=env | variables, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    def start(imports, **variables):
        files.write("train.py", f"def main():\n    {imports}\nraise SystemExit({STARTED})")
        return python(launch.__file__, "./train.py", **variables)

    files.python, files.start = python, start
    return files


def test_a_task_with_too_few_gpus_fails_with_the_frameworks_reason_and_the_fix(pod):
    done = pod.start("import tensorflow as tf", TF_SEES="1")
    assert (done.returncode, done.stderr.splitlines()[:-1]) == (
        1,
        ["mlyard: tensorflow sees 1 of the task's 2 GPUs:", "  Could not load dynamic library 'libcudnn.so.9'"],
    )
    assert "checkGpus: false" in done.stderr
    assert "torch sees 0 of the task's 2 GPUs:\n  The NVIDIA driver" in pod.start("from torch import nn").stderr


@pytest.mark.parametrize(
    ("imports", "variables", "code"),
    [
        ("import tensorflow", {"TF_SEES": "2"}, STARTED),
        ("import torch", {"TORCH_WORKS": "1"}, STARTED),
        ("import tensorflow", {"TORCH_WORKS": "1"}, 1),
        ("import tensorflow, torch", {"TORCH_WORKS": "1"}, STARTED),
        ("import keras", {}, 1),
        ("import numpy", {}, STARTED),
        ("import tensorflow, jax", {}, STARTED),
        ("import tensorflow", {"MLYARD_SIMULATED_GPUS": "true"}, STARTED),
        ("import tensorflow", {"CUDA_VISIBLE_DEVICES": ""}, STARTED),
        ("import tensorflow", {"CUDA_VISIBLE_DEVICES": "-1"}, STARTED),
        ("import tensorflow", {"CUDA_VISIBLE_DEVICES": "1", "TF_SEES": "1"}, STARTED),
        ("import tensorflow", {"CUDA_VISIBLE_DEVICES": "1"}, 1),
        ("import tensorflow", {"TF_SEES": "a crash"}, STARTED),
    ],
)
def test_only_a_program_that_would_miss_its_gpus_is_stopped(pod, imports, variables, code):
    assert pod.start(imports, **variables).returncode == code


def test_keras_is_checked_on_the_backends_that_the_image_has(pod):
    (pod.root / "site/tensorflow.py").unlink()
    assert pod.start("import keras").returncode == 1
    pod.write("site/jax.py", "")
    assert pod.start("import keras").returncode == STARTED


def test_the_framework_is_found_through_the_programs_own_modules(pod):
    pod.write("ranker/__main__.py", "from . import fit")
    pod.write("ranker/fit.py", "from .nets.deep import Net\nimport ranker.fit")
    pod.write("ranker/nets/deep.py", "import torch")
    assert "torch sees 0" in pod.start("from ranker import fit").stderr
    for arguments in (["-m", "ranker"], ["-m", "ranker.fit"], ["-m", "torch.distributed.run", "./train.py"]):
        assert "torch sees 0" in pod.python(launch.__file__, *arguments).stderr


def test_a_server_of_mlyards_is_checked(pod):
    assert "tensorflow sees 0" in pod.python(launch.__file__).stderr


def test_a_call_inside_spark_is_checked(pod):
    pod.write(
        "site/pyspark.py", "class BarrierTaskContext:\n    get = lambda: BarrierTaskContext\n    partitionId = int"
    )
    program = "import mlyard_spark as s\ndef work():\n    import tensorflow\nnext(s._task(b'', s._imports_of(work)))"
    assert "worker 0 failed: tensorflow sees 0" in pod.python(pod.write("train.py", program)).stderr


def test_a_server_loads_a_driver_that_is_only_mounted_and_keeps_the_images_path(pod):
    # Any shared library will do for the driver.
    library = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/libm." in line)
    folder = pod.write("lib64/libcuda.so.1", Path(library).read_bytes()).parent
    loads = (
        "import ctypes, os\nctypes.CDLL('libcuda.so.1')\nprint('loaded:', os.environ['LD_LIBRARY_PATH'], flush=True)"
    )
    pod.write("site/tensorflow.py", f"{loads}\nos._exit(0)")
    script = f"import launch; launch.DRIVER_FOLDER = {str(folder)!r}; launch.main()"
    assert pod.python("-c", script, LD_LIBRARY_PATH="/own").stdout == f"loaded: /own:{folder}\n"


def test_spark_gets_a_driver_that_is_only_mounted(pod):
    script = (RUNTIME / "spark.sh").read_text().replace(launch.DRIVER_FOLDER, str(pod.root))
    pod.write("jars/spark.jar", "")
    pod.write("bin/java", "#!/bin/sh\necho $LD_LIBRARY_PATH").chmod(0o755)
    env = {"PATH": os.defpath, "SPARK_HOME": pod.root, "JAVA_HOME": pod.root, "LD_LIBRARY_PATH": "/own"}
    printed = subprocess.check_output(["bash", pod.write("spark.sh", script), "executor"], env=env, text=True)
    assert printed == f"/own:{pod.root}\n"


def checked(repo, spec, gpus="nvidia", **of_the_pool):
    """Return how many GPUs each checked pod must see."""
    repo.set_stack(cluster={"gpus": gpus})
    repo.put(pool(**of_the_pool), volume(), spec)
    counts = []
    for role in repo.rendered("Submission", "train")["spec"]["template"]["replicatedJobs"]:
        template = role["template"]["spec"]["template"]
        for each in template["spec"]["containers"][0]["env"]:
            if each["name"] == "MLYARD_EXECUTOR_POD":
                template = json.loads(each["value"])
        for each in template["spec"]["containers"][0]["env"]:
            if each["name"] == "MLYARD_CHECK_GPUS":
                assert "mlyard_gpus.py" in json.dumps(template["spec"]["volumes"])
                counts.append(int(each["value"]))
    return counts


TWO = {"workers": {"gpus": 2}}


@pytest.mark.parametrize(
    ("spec", "options", "counts"),
    [
        (job(**TWO, parameterServers={}), {}, [2]),
        (job(kind="Job", **TWO), {}, [2]),
        (spark_job(executors={"replicas": 1, "gpus": 2}), {}, [2]),
        (job(**TWO), {"sharing": {"timeSlicing": 4}}, [1]),
        (
            job(workers={"gpus": 2, "mig": "1g.5gb"}),
            {"gpu": {"model": "A100", "perNode": 1}, "sharing": {"mig": {"1g.5gb": 7}}},
            [1],
        ),
        (job(**TWO), {"gpus": "simulated"}, []),
        (job(**TWO), {"gpus": "none"}, []),
        (job(**TWO, checkGpus=False), {}, []),
        (job(**TWO, env={"NVIDIA_VISIBLE_DEVICES": "void"}), {}, []),
        (job(), {}, []),
    ],
)
def test_only_pods_with_real_gpus_are_checked(repo, spec, options, counts):
    assert checked(repo, spec, **options) == counts


def test_turning_the_check_off_reruns_nothing(repo):
    ids = set()
    for fields in ({}, {"checkGpus": False}):
        repo.put(pool(), job(**TWO, **fields))
        ids.add(repo.resolve().specs["train"].run_id)
    assert len(ids) == 1
