# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: SparkJob
name: mnist-to-csv
version: 1.0.0
description: Splits the digits into CSV files for training and testing
image: {build: docker}
program: to_csv.py
driver: {cpu: 50m}  # so little is reserved that all the examples fit on two cores
executors: {replicas: 1, cpu: 50m}
volumes: {/data: datasets}
