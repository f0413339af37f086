# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: Job
name: $NAME
image: python:3.11-slim-bookworm
program: main.py
workers: {replicas: 1, memory: 512Mi}  # for GPUs, add `gpus: 1` and a `pool`
# Mount a Volume to keep what the job writes to MLYARD_RUN_DIR:
# volumes: {/data: datasets}
