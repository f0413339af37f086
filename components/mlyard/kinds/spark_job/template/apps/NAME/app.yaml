# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: SparkJob
name: $NAME
image: {build: docker}  # or one of apache/spark
program: main.py
executors: {replicas: 2, cpu: 500m, memory: 1g}  # for GPUs, add `gpus: 1` and a `pool`
# Mount a Volume to keep what the job writes to MLYARD_RUN_DIR:
# volumes: {/data: datasets}
