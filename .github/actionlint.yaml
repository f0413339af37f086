self-hosted-runner:
  labels: [rack]
