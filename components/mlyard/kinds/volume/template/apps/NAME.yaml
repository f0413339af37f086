# yaml-language-server: $schema=../schemas/spec.json
apiVersion: mlyard/v1
kind: Volume
name: $NAME
size: 10Gi
