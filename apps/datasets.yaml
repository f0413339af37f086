# yaml-language-server: $schema=../schemas/spec.json
apiVersion: mlyard/v1
kind: Volume
name: datasets
description: Training data, checkpoints and models
size: 20Gi
