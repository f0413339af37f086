import json
import os
import subprocess
from importlib import resources

import pytest

from support.files import pool, spark_job, volume

ON_GPUS = {"replicas": 2, "gpus": 1}
SLICED = {"gpu": {"model": "A100", "perNode": 2}}


@pytest.fixture(autouse=True)
def _surroundings(repo):
    repo.put(pool(per_node=4), volume())


def rendered(repo, **fields):
    """Return Spark's settings, the driver's pod and the executors'."""
    repo.put(spark_job(**fields))
    [role] = repo.rendered("Submission", "train")["spec"]["template"]["replicatedJobs"]
    driver = role["template"]["spec"]["template"]["spec"]
    main = driver["containers"][0]
    conf = dict(each.removeprefix("--conf=").split("=", 1) for each in main["command"] if each.startswith("--conf="))
    [executor] = [json.loads(each["value"]) for each in main["env"] if each["name"] == "MLYARD_EXECUTOR_POD"]
    return conf, driver, executor["spec"]


def test_gpus_bring_their_vendor_script_and_tolerations_and_the_driver_stays_off_the_pool(repo):
    conf, driver, executor = rendered(repo, executors={"gpus": 2, "gpusPerTask": 0.5})
    gpu = {key.replace(".resource.gpu", ""): value for key, value in conf.items() if ".resource.gpu." in key}
    assert gpu == {
        "spark.executor.amount": "2",
        "spark.executor.vendor": "nvidia.com",
        "spark.executor.discoveryScript": "/mlyard/files/spark.sh",
        "spark.task.amount": "0.5",
    }
    assert (conf["spark.executor.cores"], conf["spark.python.worker.reuse"], repo.problems()) == ("4", "false", [])
    assert (executor["tolerations"][0]["key"], "tolerations" in driver) == ("nvidia.com/gpu", False)


def test_a_stack_without_gpus_asks_spark_for_none(repo):
    repo.set_stack(cluster={"sandbox": True, "gpus": "none"})
    assert not [key for key in rendered(repo, executors=ON_GPUS)[0] if "gpu" in key]


@pytest.mark.parametrize(
    ("fields", "memory"),
    [
        ({"program": None, "jar": "/a.jar"}, "1408Mi"),
        ({"program": None, "jar": "/a.jar", "executors": {"memory": "4g"}}, "4505Mi"),
        ({"executors": {"memory": "4Gi"}}, "5734Mi"),
        ({"executors": {"memory": "27G", "memoryOverhead": "100G"}}, "130048Mi"),
        (
            {
                "executors": {"memory": "4g"},
                "conf": {"spark.executor.memoryOverheadFactor": 0.1, "spark.executor.pyspark.memory": "1g"},
            },
            "5529Mi",
        ),
        ({"executors": ON_GPUS}, "3072Mi"),
    ],
)
def test_an_executors_pod_has_the_memory_that_spark_works_out(repo, fields, memory):
    assert rendered(repo, **fields)[2]["containers"][0]["resources"]["limits"]["memory"] == memory


def test_spellings_of_one_size_make_one_run_and_a_fractional_cpu_is_only_requested(repo):
    runs = set()
    for memory in ("4g", "4Gi", "4G", "4096m", 4096):
        conf, *_ = rendered(repo, executors={"memory": memory, "cpu": 1.5})
        runs.add(repo.resolve().specs["train"].run_id)
    assert runs == {"32a1177e93"}
    assert [
        conf[f"spark.{key}"] for key in ("executor.memory", "executor.cores", "kubernetes.executor.request.cores")
    ] == ["4096m", "2", "1500m"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"executors": ON_GPUS | {"gpusPerTask": 0.7}}, "at most 0.5, and 0.7 is neither"),
        ({"executors": ON_GPUS | {"gpusPerTask": 2}}, "1 GPUs / 2 for each task = 0 slots"),
        ({"executors": ON_GPUS, "barrier": 3}, "2 executors x 1 slots = 2"),
        ({"executors": {"maxReplicas": 4}, "barrier": 2}, "with dynamic allocation"),
        ({"executors": {"maxReplicas": 4}, "program": "barrier.py"}, "which barrier.py uses"),
        ({"executors": ON_GPUS | {"maxReplicas": 5}}, "needs 5 GPUs (5 x 1), and pool t4 has 4"),
        ({"executors": {"replicas": 0}}, "no task could run"),
        ({"executors": {"memory": "256m"}}, "heap under 512Mi"),
        ({"conf": {"spark.executor.memory": "2g"}}, "`executors.memory` makes it 1024m"),
        ({"conf": {"spark.dynamicAllocation.enabled": True}}, "`executors.maxReplicas` makes it false"),
        ({"conf": {"spark.task.resource.gpu.amount": 1}}, "makes it unset"),
        ({"conf": {"spark.task.cpus": 2}, "executors": {"cores": 1}}, "= 0 slots"),
        ({"conf": {"spark.hadoop.a": 1}, "hadoopConf": {"a": 2}}, "`hadoopConf.a` makes it 2"),
        ({"conf": {"spark.master": "yarn"}}, "cannot be set"),
        ({"conf": {"spark.executor.pyspark.memory": "lots"}}, "must be a size"),
        ({"jar": "/a.jar"}, "give either"),
        ({"pyFiles": ["missing.zip"]}, "there is no file"),
    ],
)
def test_what_spark_would_refuse_is_refused_with_the_arithmetic(repo, fields, said):
    repo.write("apps/train/barrier.py", "import mlyard_spark\n")
    repo.put(spark_job(**fields))
    [error] = repo.errors()
    assert said in error


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        (
            {"executors": ON_GPUS | {"cpu": 4}},
            ["4 cores / 1 for each task = 4 slots, but 1 GPUs / 1 for each task = 1 slots"],
        ),
        ({"executors": ON_GPUS | {"cpu": 4}, "conf": {"spark.task.cpus": 4, "spark.executor.memory": "1024M"}}, []),
        ({"hadoopConf": {"fs.s3a.secret.key": "hunter2"}}, ["is a secret in plain text"]),
    ],
)
def test_waste_and_plain_secrets_are_warned_of(repo, fields, said):
    repo.put(spark_job(**fields))
    assert [(each.severity, each.message.startswith(tuple(said))) for each in repo.problems()] == [
        ("warning", True)
    ] * len(said)


@pytest.mark.parametrize(
    ("fields", "gpus", "said"),
    [
        ({"sharing": {"timeSlicing": 2}}, 1, None),
        ({"sharing": {"timeSlicing": 2}}, 2, "turns on one GPU"),
        (SLICED | {"sharing": {"mig": {"1g.5gb": 7}, "migStrategy": "single"}}, 1, None),
        (SLICED | {"sharing": {"mig": {"1g.5gb": 7}, "migStrategy": "single"}}, 2, "one MIG slice"),
        (SLICED | {"sharing": {"mig": {"1g.5gb": 7}}}, 1, "no name with a dot"),
    ],
)
def test_a_shared_pool_works_or_is_refused_with_the_reason(repo, fields, gpus, said):
    repo.put(pool(**fields), spark_job(executors={"gpus": gpus, "pool": "t4"}))
    assert [said in each for each in repo.errors()] == [True] * bool(said)


def test_the_driver_may_handle_pods_and_nothing_else_and_executors_get_no_token(repo):
    _, driver, executor = rendered(repo)
    [rule] = repo.rendered("Role", "mlyard-spark-train")["rules"]
    assert (rule["resources"], driver["serviceAccountName"]) == (["pods"], "mlyard-spark-train")
    assert ("serviceAccountName" in executor, executor["automountServiceAccountToken"]) == (False, False)


def test_dynamic_allocation_queues_for_its_maximum(repo):
    rendered(repo, executors=ON_GPUS | {"maxReplicas": 3})
    assert repo.rendered("Submission", "train")["spec"]["queue"]["asks"][0]["pods"] == 3


def test_the_discovery_script_lists_the_pods_own_gpus():
    script = resources.files("mlyard.runtime") / "spark.sh"
    printed = subprocess.check_output(["bash", script], env=os.environ | {"MLYARD_GPUS": "2"})
    assert json.loads(printed) == {"name": "gpu", "addresses": ["0", "1"]}
