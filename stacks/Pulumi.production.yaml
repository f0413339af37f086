# yaml-language-server: $schema=../schemas/stack.json
# EKS with a managed node group of T4s. Nodes and CI reach ECR with their own IAM roles.
config:
  mlyard:cluster:
    context: eks-production
    sharedStorageClass: efs
  mlyard:registry:
    url: 111122223333.dkr.ecr.eu-west-1.amazonaws.com/ml
  mlyard:include: ["*", "!gpu/v100.yaml"]
  mlyard:secrets:
    hub-token: {existing: hugging-face, key: token}
  mlyard:serviceAccounts:
    trainer:
      annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::111122223333:role/trainer"}
  mlyard:prices:
    gpus: {T4: 1.05}
  mlyard:ci:
    after: [staging]
    state: s3://example-pulumi-state
    aws:
      role: arn:aws:iam::111122223333:role/mlyard-deploy
      readRole: arn:aws:iam::111122223333:role/mlyard-read
      region: eu-west-1
      eksCluster: production
  mlyard:overrides:
    t4:
      gpu: {perNode: 4}
      nodes: {names: null, selector: {eks.amazonaws.com/nodegroup: t4}, count: 2}
    datasets: {size: 500Gi}
    mnist:
      image: {args: {TENSORFLOW: "tensorflow[and-cuda]==2.22.0"}}
      workers: {replicas: 4, cpu: 4, memory: 16Gi, pool: t4}
      serviceAccount: trainer
      env: {HF_TOKEN: {secret: hub-token}}
    mnist-spark:
      image: {args: {TENSORFLOW: "tensorflow[and-cuda]==2.22.0"}}
      executors: {replicas: 4, cpu: 1, memoryOverhead: 8g, pool: t4}
    embedder:
      services:
        server: {replicas: 3, cpu: 2, env: {THREADS: 2}}
