"""The Spark examples; and Spark 3.5, laid out as the official images are, with a JAR and S3."""

import json
import re
import shutil

import pytest

from support.files import app, spark_job
from support.programs import QUICK_TO_STOP
from support.s3 import SEAWEEDFS
from support.yard import eventually, temporary_yard

MAVEN = "https://repo.maven.apache.org/maven2"
# Spark in /opt/spark and not on Python's path, a user of its own, and an entrypoint that must not matter.
LIKE_THE_OFFICIAL = f"""
FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends openjdk-17-jre-headless && rm -r /var/lib/apt/lists
RUN pip install --no-cache-dir --no-deps --target /tmp/x pyspark==3.5.10 && mv /tmp/x/pyspark /opt/spark && rm -r /tmp/x
RUN cd /opt/spark/jars && for jar in org/apache/hadoop/hadoop-aws/3.3.4/hadoop-aws-3.3.4.jar \\
      com/amazonaws/aws-java-sdk-bundle/1.12.262/aws-java-sdk-bundle-1.12.262.jar; do \\
      python -c "import sys, urllib.request as r; r.urlretrieve(*sys.argv[1:])" {MAVEN}/$jar $(basename $jar); done
RUN useradd --uid 185 spark && chmod -R a+rX /opt/spark && chmod +x /opt/spark/bin/*
ENV SPARK_HOME=/opt/spark
USER 185
ENTRYPOINT ["false"]
"""
THROUGH_S3 = """
import os
from pyspark.sql import SparkSession
import sums

spark = SparkSession.builder.getOrCreate()
spark.range(1000).write.mode("overwrite").parquet("s3a://lake/numbers")
print("Spark", spark.version, "read", spark.read.parquet("s3a://lake/numbers").rdd.map(sums.doubled).sum())
print("tasks had", spark.sparkContext.range(1).map(lambda _: os.environ["CUDA_VISIBLE_DEVICES"]).first())
"""
SMALL = {"cpu": "100m", "memory": "600m"}


@pytest.fixture(scope="module")
def yard():
    with temporary_yard() as made:
        made.mlyard("init", "--examples")
        made.set_stack(include=["gpu", "datasets", "apps/mnist-spark"])
        made.mlyard("scale", "mnist-spark", "4")
        made.mlyard("up")
        yield made


def test_one_up_converts_and_then_trains_on_four_gpus_of_two_nodes(yard):
    def held():
        [pool] = [
            each for each in json.loads(yard.mlyard("gpus", "--format=json").stdout)["pools"] if each["used"]
        ] or [{}]
        return [node["holders"] for node in pool.get("nodes", ())]

    yard.mlyard("wait", "mnist-to-csv", "--timeout=900")
    eventually(lambda: held() == [{"mnist-spark": 2}] * 2, 300)
    yard.mlyard("wait", "mnist-spark", "--timeout=900")
    log = yard.mlyard("logs", "mnist-spark/driver").stdout
    assert float(re.search(r"test accuracy ([\d.]+)% from 4 workers", log)[1]) > 90
    assert (len(set(re.findall(r"had GPU (GPU-simulated\S+)", log))), "Forbidden" in log) == (4, False)
    eventually(lambda: held() == [], 30)


def test_spark_3_reads_and_writes_s3_runs_a_jar_on_demand_and_leaves_no_executor(yard):
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test-secret"}
    yard.write("apps/store/docker/Dockerfile", "FROM python:3.11-slim-bookworm\nCOPY weed /usr/bin/\n")
    shutil.copy(SEAWEEDFS.program, yard.root / "apps/store/docker/weed")
    serve = "weed server -s3 -dir=/tmp -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=50"
    store = {"command": serve.split(), "ports": {"s3": 8333}, "env": keys, "podPatch": QUICK_TO_STOP}
    yard.put(app("store", image={"build": "docker"}, **store))
    yard.set_stack(include=["gpu", "datasets", "store", "lake", "sql", "doomed"])
    yard.write("apps/lake/docker/Dockerfile", LIKE_THE_OFFICIAL)
    yard.write("apps/lake/train.py", THROUGH_S3)
    yard.write("apps/lake/lib/sums.py", "def doubled(row): return 2 * row.id")
    common = {"image": {"build": "../lake/docker"}, "driver": SMALL, "volumes": {"/data": "datasets"}, "retries": 0}
    s3 = {"fs.s3a.endpoint": "http://store-server:8333", "fs.s3a.path.style.access": True}
    on_a_gpu = SMALL | {"replicas": 1, "gpus": 1, "pool": "t4"}
    lake = spark_job("lake", **common, executors=on_a_gpu, hadoopConf=s3, env=keys, pyFiles=["lib/sums.py"])
    jar = {"program": None, "jar": "local:///opt/spark/jars/spark-hive-thriftserver_2.12-3.5.10.jar", "after": "lake"}
    jar["mainClass"] = "org.apache.spark.sql.hive.thriftserver.SparkSQLCLIDriver"
    jar["args"] = ["-e", "select concat('sum ', sum(id)) from range(101)"]
    on_demand = SMALL | {"replicas": 0, "maxReplicas": 2}
    yard.put(spark_job("sql", **common, **jar, executors=on_demand))
    yard.write("apps/doomed/train.py", "import pyspark, time; pyspark.SparkContext(); time.sleep(600)")
    nowhere = SMALL | {"replicas": 1, "podPatch": {"spec": {"schedulerName": "none"}}}
    yard.put(lake, spark_job("doomed", **common, executors=nowhere))
    yard.set_stack(overrides={"lake": {"schedule": "0 0 1 1 *"}})
    yard.mlyard("up")
    yard.mlyard("shell", "store", "--", "sh", "-c", "echo s3.bucket.create -name lake | weed shell")

    eventually(lambda: yard.get("pods", "-lmlyard.dev/name=doomed,spark-role=executor"), 180)
    kill = "for each in /proc/[0-9]*; do grep -qx java $each/comm && kill -9 ${each#/proc/}; done"
    yard.mlyard("shell", "doomed/driver", "--", "sh", "-c", kill, code=None)
    assert "driver-0 failed first" in yard.mlyard("wait", "doomed", code=1).stderr
    eventually(lambda: yard.get("pods", "-lmlyard.dev/name=doomed,spark-role=executor") == [], 30)

    yard.set_stack(overrides=None)
    yard.mlyard("up")
    yard.mlyard("wait", "sql", "--timeout=600")
    log = yard.mlyard("logs", "lake/driver").stdout + yard.mlyard("logs", "sql/driver").stdout
    for line in ("Spark 3.5.10 read 999000", "tasks had 0", "sum 5050"):
        assert line in log
    assert "Forbidden" not in log
