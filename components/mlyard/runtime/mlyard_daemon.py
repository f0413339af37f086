"""PySpark's daemon, with one addition: each task sees only the GPUs that Spark has given it.

Spark has no hook for a task's start. But it reads the task's resources first, and unpickles the user's code next.
"""

import importlib
import os
import runpy
from typing import Any

_pyspark = importlib.import_module("pyspark")
_serializer = importlib.import_module("pyspark.serializers").CloudPickleSerializer
_loads = _serializer.loads


def _loads_with_own_gpus(*arguments: Any, **options: Any) -> Any:
    task = _pyspark.TaskContext.get()
    if gpus := task and (task.resources() or {}).get("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.addresses)
    return _loads(*arguments, **options)


if __name__ == "__main__":
    _serializer.loads = _loads_with_own_gpus
    runpy.run_module("pyspark.daemon", run_name="__main__")
