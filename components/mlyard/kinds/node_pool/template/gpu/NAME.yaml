# yaml-language-server: $schema=../schemas/spec.json
apiVersion: mlyard/v1
kind: NodePool
name: $NAME
gpu: {model: T4, perNode: 1}
nodes: {names: [$NAME-1]}  # or {selector: {LABEL: VALUE}, count: 2}
