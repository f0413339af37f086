# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: TensorFlowJob
name: $NAME
image: {build: docker}
program: train.py
workers: {replicas: 2, memory: 2Gi}  # for GPUs, add `gpus: 1` and a `pool`
# Mount a Volume to keep what the job writes to MLYARD_RUN_DIR:
# volumes: {/data: datasets}
