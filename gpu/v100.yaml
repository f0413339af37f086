# yaml-language-server: $schema=../schemas/spec.json
apiVersion: mlyard/v1
kind: NodePool
name: v100
gpu: {model: V100, perNode: 2, driverVersion: "580.65.06"}
nodes: {names: [v100-1, v100-2]}
