# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: SparkJob
name: mnist-spark
version: 1.0.0
description: Trains TensorFlow on those files, with one GPU for each executor
image: {build: docker}
program: train.py
after: [mnist-to-csv]
driver: {cpu: 50m}  # so little is reserved that all the examples fit on two cores
executors: {replicas: 2, cpu: 250m, gpus: 1, pool: v100}
volumes: {/data: datasets}
