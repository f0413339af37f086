# yaml-language-server: $schema=../schemas/spec.json
apiVersion: mlyard/v1
kind: NodePool
name: t4
gpu: {model: T4, perNode: 6, driverVersion: "580.65.06"}
nodes: {names: [t4-1]}
