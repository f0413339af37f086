# yaml-language-server: $schema=../schemas/stack.json
# A rack of your own servers, with the registry in the cluster.
config:
  mlyard:cluster:
    context: rack
    runtimeClass: nvidia
    sharedStorageClass: nfs-csi
  mlyard:registry:
    host: registry.staging.example.com
    tlsSecret: registry-tls
    size: 200Gi
  mlyard:overrides:
    mnist:
      image: {args: {TENSORFLOW: "tensorflow[and-cuda]==2.22.0"}}
      workers: {cpu: 2, memory: 8Gi}
