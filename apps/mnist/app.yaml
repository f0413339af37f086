# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: TensorFlowJob
name: mnist
version: 1.0.0
description: Learns handwritten digits on two workers
image: {build: docker}
program: train.py
args: [--epochs, 6]
workers: {replicas: 2, memory: 1536Mi, gpus: 1, pool: v100}
volumes: {/data: datasets}
