"""Real Spark from PyPI. TensorFlow inside it, Spark 3.5, JARs and S3 are in the acceptance tests."""

import json

from support.files import spark_job
from support.programs import run_folder, starts
from support.yard import eventually

PROGRAM = """
import json, os, pathlib, time
import mlyard_spark
from words import GREETING

def work(folder):
    config = json.loads(os.environ["TF_CONFIG"])
    facts = [GREETING, config["task"]["index"], len(set(config["cluster"]["worker"]))]
    with (folder / "starts").open("a") as starts:
        print(*facts, os.environ["CUDA_VISIBLE_DEVICES"], file=starts)
    while True:
        time.sleep(1)

mlyard_spark.train(work, pathlib.Path(os.environ["MLYARD_RUN_DIR"]))
"""


def test_each_task_has_its_own_gpu_a_lost_executor_is_replaced_and_cancel_leaves_no_pod(yard):
    yard.mlyard("new", "spark", "etl")
    yard.write("apps/etl/train.py", PROGRAM)
    yard.write("apps/etl/words.py", "GREETING = 'hello'")
    beyond_the_heap = {"spark.memory.offHeap.enabled": True, "spark.memory.offHeap.size": "100m"}
    fields = {
        "image": {"build": "docker"},
        "driver": {"cpu": "100m", "memory": "600m"},
        "executors": {"replicas": 1, "cpu": "100m", "cores": 2, "gpus": 2, "memory": "600m"},
        "conf": beyond_the_heap | {"spark.executor.pyspark.memory": "2g"},
        "serviceAccount": "reader",
    }
    yard.set_stack(serviceAccounts={"reader": {}})
    yard.put(spark_job("etl", **fields), spark_job("vast", program="/x.py", executors={"replicas": 500}))
    yard.mlyard("up")
    folder = run_folder(yard, "etl")
    eventually(lambda: len(starts(folder)) == 2, 240)
    lines = [line.split() for line in sorted(starts(folder))]
    assert [line[:3] for line in lines] == [["hello", "0", "2"], ["hello", "1", "2"]]
    assert {line[3] for line in lines} == {"0", "1"}

    [executor], [workload] = yard.get("pods", "-lspark-role=executor"), yard.get("workloads", "-lmlyard.dev/name=etl")
    queued = workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]
    real = executor["spec"]["containers"][0]["resources"]
    assert (queued["requests"]["memory"], queued["limits"]) == (real["requests"]["memory"], real["limits"])
    assert real["limits"] == {"memory": f"{600 + 4096 + 100 + 2048}Mi", "nvidia.com/gpu": "2"}
    assert (executor["spec"]["serviceAccountName"], executor["spec"]["nodeName"]) == ("reader", "t4-1")
    assert json.loads(yard.mlyard("gpus", "--format=json").stdout)["pools"][0]["nodes"][0]["holders"] == {"etl": 2}
    assert yard.ask("etl", "/api/v1/applications")[0]["name"] == "etl"
    assert "of 500 executor pods" in yard.status("vast")["detail"]
    assert yard.get("pods", "-lmlyard.dev/name=vast") == []

    yard.kubectl("delete", "pod", executor["metadata"]["name"], "--now")
    eventually(lambda: len(starts(folder)) == 4, 180)
    assert "restarts" not in yard.status("etl")["detail"]
    log = yard.mlyard("logs", "etl").stdout
    assert ("[executor-2] " in log, "[driver-0] " in log, "Forbidden" in log) == (True, True, False)
    yard.mlyard("cancel", "etl", "vast")
    eventually(lambda: yard.get("pods,workloads", "-lmlyard.dev/name=etl") == [], 30)
