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
  mlyard:ci:
    runner: [self-hosted, rack]
    state: s3://pulumi?endpoint=s3.staging.example.com&region=us-east-1&s3ForcePathStyle=true
    kubeconfigSecret: RACK_KUBECONFIG
    envSecrets:
      PULUMI_CONFIG_PASSPHRASE: STAGING_PASSPHRASE
      AWS_ACCESS_KEY_ID: STAGING_STATE_KEY_ID
      AWS_SECRET_ACCESS_KEY: STAGING_STATE_KEY
  mlyard:overrides:
    # Both run on V100s, which the cuDNN that comes with later releases of TensorFlow has dropped.
    mnist:
      image: {args: {TENSORFLOW: "tensorflow[and-cuda]==2.19.1"}}
      workers: {cpu: 2, memory: 8Gi}
    mnist-spark:
      image: {args: {TENSORFLOW: "tensorflow[and-cuda]==2.19.1"}}
      executors: {cpu: 1, memoryOverhead: 8g}
