"""TensorFlow inside Spark. Every Python SparkJob can `import mlyard_spark`."""

from __future__ import annotations

import importlib
import json
import os
import pickle
import socket
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, Callable, Iterator, TypeVar

T = TypeVar("T")


def train(function: Callable[..., T], *arguments: Any) -> list[T]:
    """Call the function in the job's `barrier` tasks at once, or in all its slots. Return each result, in order.

    Each call has a fresh process, with `TF_CONFIG` and only its own GPUs. If one is lost, Spark starts all again.
    """
    context = importlib.import_module("pyspark.sql").SparkSession.builder.getOrCreate().sparkContext
    # As bytes, so that Spark's own worker does not import TensorFlow when it reads the task.
    call = importlib.import_module("pyspark.cloudpickle").dumps((function, arguments))
    count = int(os.environ["MLYARD_WORKERS"])
    imported = _imports_of(function)
    tasks = context.parallelize(range(count), count).barrier().mapPartitions(lambda _: _task(call, imported))
    # Spark gives up on a failed barrier stage that is a job's last, and retries one that a shuffle follows.
    return [pickle.loads(each) for _, each in sorted(tasks.repartition(1).collect())]


def _imports_of(function: Callable[..., Any]) -> set[str]:
    """Return the packages that the function's file imports. Only the driver knows which file that is."""
    module = getattr(getattr(function, "func", function), "__globals__", {})
    if "__file__" not in module:
        return set()
    file = Path(module["__file__"])
    return set(importlib.import_module("mlyard_gpus").imports_of([file], [file.parent, Path()]))


def _task(call: bytes, imported: set[str]) -> Iterator[tuple[int, bytes]]:
    task = importlib.import_module("pyspark").BarrierTaskContext.get()
    if fault := importlib.import_module("mlyard_gpus").fault(imported):
        raise RuntimeError(f"worker {task.partitionId()} failed: {fault}")
    host = os.environ.get("SPARK_EXECUTOR_POD_IP", "127.0.0.1")
    # The port is held until all have chosen, so that two tasks of one executor cannot get the same.
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as held:
        workers = task.allGather(f"{f'[{host}]' if ':' in host else host}:{held.getsockname()[1]}")
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": task.partitionId()}}
    variables = {"TF_CONFIG": json.dumps(config), "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-u", "-c", f"import {__name__}; {__name__}._call()"]
    with subprocess.Popen(
        command, env={**os.environ, **variables}, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.stdin
        assert child.stdout
        pickle.dump(call, child.stdin)
        child.stdin.flush()
        try:
            result, failure = pickle.load(child.stdout)
        except EOFError:
            hint = "; if that was for memory, raise executors.memoryOverhead" * (child.wait() == -9)
            failure = f"its process ended with code {child.returncode}{hint}"
        if failure:
            raise RuntimeError(f"worker {task.partitionId()} failed: {failure}")
        # The first worker hosts TensorFlow's coordination service, so none may leave before all are done.
        task.barrier()
    yield task.partitionId(), result


def _call() -> None:
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    call = pickle.load(sys.stdin.buffer)

    def end_with_the_task() -> None:
        os.read(0, 1)
        os._exit(0)

    watcher = threading.Thread(target=end_with_the_task)
    watcher.start()
    try:
        function, arguments = pickle.loads(call)
        outcome = importlib.import_module("pyspark.cloudpickle").dumps(function(*arguments)), None
    except BaseException:
        outcome = None, traceback.format_exc()  # type: ignore[assignment]
    pickle.dump(outcome, answer)
    answer.flush()
    watcher.join()
