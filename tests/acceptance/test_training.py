"""Real TensorFlow under both strategies, real PyTorch, and real TensorBoard."""

import json
import re

import pytest

from support.files import job
from support.yard import eventually, temporary_yard

# Debian's PyTorch is a quarter of the size of PyPI's, which brings CUDA.
WITH_TORCH = """
FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends python3-torch && rm -r /var/lib/apt/lists
RUN pip install --no-cache-dir tensorboard
ENV PATH=/usr/bin:$PATH PYTHONPATH=/usr/local/lib/python3.11/site-packages
"""
KILL = "for each in /proc/[0-9]*; do grep -qx python3 $each/comm && kill -9 ${each#/proc/}; done"
ALL_REDUCE = """
import os, torch, torch.distributed as dist
from tensorboard.summary import Writer

dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor([dist.get_rank() + 1.0]))
print("sum", int(total), "of", dist.get_world_size())
writer = Writer(os.environ["MLYARD_RUN_DIR"])
writer.add_scalar("sum", float(total), 0)
writer.close()
dist.barrier()
"""


@pytest.fixture(scope="module")
def yard():
    with temporary_yard() as made:
        made.mlyard("init", "--examples")
        made.set_stack(include=["gpu", "datasets", "mnist"])
        made.mlyard("set", "mnist", "workers.replicas=3", "args=[--epochs, 12]")
        made.mlyard("up")
        yield made


def nodes(yard, name):
    return {pod["spec"]["nodeName"] for pod in yard.get("pods", f"-lmlyard.dev/name={name}")}


def kill_a_worker_after_two_epochs(yard, name):
    eventually(lambda: "epoch 2" in yard.mlyard("logs", name, code=None).stdout, 300)
    assert len(nodes(yard, name)) > 1
    yard.mlyard("shell", f"{name}/worker-1", "--", "sh", "-c", KILL, code=None)


def trained(yard, name):
    yard.mlyard("wait", name, "--timeout=900")
    log = yard.mlyard("logs", name).stdout
    assert float(re.search(r"test accuracy ([\d.]+)%", log)[1]) > 93, log
    return log


def test_all_reduce_resumes_from_its_checkpoint_and_a_changed_argument_does_not(yard):
    kill_a_worker_after_two_epochs(yard, "mnist")
    assert "epoch 1:" not in trained(yard, "mnist")
    assert "restarts: 1" in yard.status("mnist")["detail"]
    yard.mlyard("set", "mnist", "args=[--epochs, 6]")
    yard.mlyard("up")
    assert "epoch 1:" in trained(yard, "mnist")


def test_parameter_servers_train_through_the_loss_of_a_worker_and_none_is_left(yard):
    options = ["--workers=2", "--ps=1", "--gpus=1", "--detach", "--", "--epochs=15"]
    name = yard.mlyard("submit", "apps/mnist/chief.py", *options).stdout.strip()
    kill_a_worker_after_two_epochs(yard, name)
    assert "[chief-0] epoch 1 " in trained(yard, name)
    assert (status := next(iter(yard.runs(name).values())))["failure"]["task"] == "worker-1"
    assert status["restarts"] == 0
    eventually(lambda: yard.get("pods", f"-lmlyard.dev/name={name}", "--field-selector=status.phase=Running") == [], 30)


def test_pytorch_workers_all_reduce_and_tensorboard_shows_it(yard):
    yard.write("apps/torch/docker/Dockerfile", WITH_TORCH)
    yard.write("apps/torch/train.py", ALL_REDUCE)
    fields = {"image": {"build": "docker"}, "volumes": {"/data": "datasets"}, "tensorboard": True}
    yard.set_stack(include=["gpu", "datasets", "mnist", "torch"])
    yard.put(job("torch", "Job", framework="pytorch", workers={"replicas": 2}, **fields))
    yard.mlyard("up")
    yard.mlyard("wait", "torch")
    assert yard.mlyard("logs", "torch").stdout.count("sum 3 of 2") == 2
    eventually(lambda: "sum" in json.dumps(yard.ask("torch", "/data/plugin/scalars/tags")), 60)


def test_losing_everything_but_the_record_runs_nothing_again(yard):
    yard.mlyard("wait", "mnist")
    eventually(lambda: all(each.get("logsSaved") for each in yard.runs("mnist").values()))
    record = yard.runs("mnist")
    yard.kubectl("delete", "submission,jobset", "-lmlyard.dev/name=mnist")
    yard.mlyard("drift", "--repair", code=None)
    yard.get("submission", "mnist")
    yard.kubectl("delete", "pod", "-n", "mlyard-system", "-lmlyard.dev/name=mlyard-controller")
    yard.in_shell("pulumi stack rm local --force --yes --preserve-config")
    yard.mlyard("up")
    assert "test accuracy" in trained(yard, "mnist")
    assert (yard.runs("mnist"), yard.get("jobsets", "-lmlyard.dev/name=mnist")) == (record, [])
