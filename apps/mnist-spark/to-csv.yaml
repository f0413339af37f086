# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: SparkJob
name: mnist-to-csv
version: 1.0.0
description: Splits the digits into CSV files for training and testing
image: {build: docker}
program: to_csv.py
driver: {cpu: 250m}
executors: {replicas: 1, cpu: 250m}
volumes: {/data: datasets}
