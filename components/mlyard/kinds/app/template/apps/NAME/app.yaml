# yaml-language-server: $schema=../../schemas/spec.json
apiVersion: mlyard/v1
kind: App
name: $NAME
services:
  server:
    image: python:3.11-slim-bookworm  # or {build: docker}
    command: [python, -m, http.server, 8080, --directory, /srv]
    memory: 256Mi
    ports: {http: 8080}
