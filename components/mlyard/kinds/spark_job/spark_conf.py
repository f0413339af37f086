"""List the Spark settings that a SparkJob's fields stand for, and those that only mlyard may set."""

import re
from typing import NamedTuple

from mlyard.kinds.spark_job.spec import SparkJob, mebibytes
from mlyard.model import values


class Derived(NamedTuple):
    field: str
    value: str | None
    """None where the field says that Spark must not be told anything."""


# Each with what to write in its place.
RESERVED = {
    **dict.fromkeys(("spark.master", "spark.submit.deployMode"), "the driver is a pod of the stack's cluster"),
    "spark.kubernetes.namespace": "the job runs in its stack's namespace",
    **dict.fromkeys(
        (f"spark.kubernetes.{each}container.image" for each in ("", "driver.", "executor.")), "write `image`"
    ),
    **dict.fromkeys(
        (f"spark.kubernetes.{each}.podTemplateFile" for each in ("driver", "executor")), "write `podPatch`"
    ),
    **dict.fromkeys(
        (f"spark.kubernetes.authenticate.{each}serviceAccountName" for each in ("", "driver.", "executor.")),
        "write `serviceAccount`",
    ),
    **dict.fromkeys(
        ("spark.driver.host", "spark.driver.bindAddress", "spark.kubernetes.driver.pod.name"),
        "mlyard gives the driver's address and name",
    ),
    **dict.fromkeys(
        (
            f"spark.{each}.resource.gpu.{key}"
            for each in ("driver", "executor")
            for key in ("vendor", "discoveryScript")
        ),
        "`gpus` and `pool` are enough",
    ),
    "spark.driver.resource.gpu.amount": "write `driver.gpus`",
    "spark.kubernetes.driver.request.cores": "write `driver.cpu`",
    "spark.jars": "write `jars`",
    "spark.submit.pyFiles": "write `pyFiles`",
}


def derived(job: SparkJob) -> dict[str, Derived]:
    executors, most = job.executors, job.executors.max_replicas
    fewest = str(executors.replicas)
    found = {
        "spark.executor.instances": ("executors.replicas", fewest),
        "spark.dynamicAllocation.enabled": ("executors.maxReplicas", str(bool(most)).lower()),
        "spark.dynamicAllocation.minExecutors": ("executors.replicas", fewest if most else None),
        "spark.dynamicAllocation.maxExecutors": ("executors.maxReplicas", most and str(most)),
        "spark.executor.cores": ("executors.cores", str(job.cores)),
        "spark.kubernetes.executor.request.cores": ("executors.cpu", executors.cpu or str(job.cores)),
        "spark.executor.resource.gpu.amount": ("executors.gpus", executors.gpus and str(executors.gpus)),
        "spark.task.resource.gpu.amount": ("executors.gpusPerTask", executors.gpus and f"{executors.gpus_per_task:g}"),
    }
    if most:
        # Kubernetes has no shuffle service, and Spark does not start with neither.
        found["spark.dynamicAllocation.shuffleTracking.enabled"] = ("executors.maxReplicas", "true")
        found["spark.shuffle.service.enabled"] = ("executors.maxReplicas", "false")
    for field, name, process in (("driver", "driver", job.driver), ("executors", "executor", executors)):
        found[f"spark.{name}.memory"] = (f"{field}.memory", f"{mebibytes(process.memory)}m")
        found[f"spark.{name}.memoryOverhead"] = (f"{field}.memoryOverhead", f"{job.overhead(process)}m")
    found |= {f"spark.hadoop.{key}": (f"hadoopConf.{key}", value) for key, value in job.hadoop_conf.items()}
    return {key: Derived(field, value if isinstance(value, str) else None) for key, (field, value) in found.items()}


def is_secret(key: str, value: str) -> bool:
    """Say whether the value looks like a secret itself, and not like a variable or a switch."""
    is_named_so = re.search(r"(secret(\.key)?|password|token|account\.key\..*)$", key, re.IGNORECASE)
    return bool(is_named_so and value) and "$" not in value and value.lower() not in ("true", "false")


def agrees(key: str, written: str, value: str | None) -> bool:
    if value is None:
        return written == "0"
    try:
        if key.endswith((".memory", ".memoryOverhead")):
            return mebibytes(written) == mebibytes(value)
        return values.cpus(written) == values.cpus(value)
    except ValueError:
        return written.lower() == value.lower()
