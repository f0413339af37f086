# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: App
name: embedder
version: 1.0.0
description: Turns sentences into vectors with all-MiniLM-L6-v2
services:
  server:
    image: {build: docker}
    cpu: 500m
    memory: 512Mi
    ports: {http: 8080}
    ready: {path: /healthz}
    env: {BATCH_SIZE: 8, THREADS: 1}
