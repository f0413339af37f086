# Written by `mlyard workflows`, from mlyard:ci in the stack files. Remove this line to keep your own edits.
name: mlyard drift
on:
  schedule:
    - cron: 23 5 * * *
  workflow_dispatch: {}
permissions: {}
concurrency:
  group: mlyard-drift
  cancel-in-progress: false
jobs:
  drift-staging:
    name: drift staging
    runs-on:
      - self-hosted
      - rack
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - name: Install mlyard
        run: |
          uv venv --python 3.13 "$RUNNER_TEMP/mlyard"
          uv pip install --python "$RUNNER_TEMP/mlyard" --compile-bytecode --requirements .github/requirements.txt
          echo "$RUNNER_TEMP/mlyard/bin" >> "$GITHUB_PATH"
      - name: Save the kubeconfig
        run: |
          (umask 077 && printenv CONTENT > "$RUNNER_TEMP/kubeconfig")
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >> "$GITHUB_ENV"
        env:
          CONTENT: ${{ secrets.RACK_KUBECONFIG }}
      - name: Drift
        run: mlyard drift --stack staging
        env:
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.STAGING_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.STAGING_STATE_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.STAGING_STATE_KEY }}
          PULUMI_BACKEND_URL: s3://pulumi?endpoint=s3.staging.example.com&region=us-east-1&s3ForcePathStyle=true
  drift-production:
    name: drift production
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
      - name: Install mlyard
        run: |
          uv venv --python 3.13 "$RUNNER_TEMP/mlyard"
          uv pip install --python "$RUNNER_TEMP/mlyard" --compile-bytecode --requirements .github/requirements.txt
          echo "$RUNNER_TEMP/mlyard/bin" >> "$GITHUB_PATH"
      - uses: aws-actions/configure-aws-credentials@e6de054238d6b7531b4efff3b6587d9aade6a06c # v6.2.3
        with:
          role-to-assume: arn:aws:iam::111122223333:role/mlyard-read
          aws-region: eu-west-1
      - name: Log in to EKS
        run: aws eks update-kubeconfig --name "$CLUSTER" --alias "$CONTEXT"
        env:
          CLUSTER: production
          CONTEXT: eks-production
      - name: Drift
        run: mlyard drift --stack production
        env:
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          PULUMI_BACKEND_URL: s3://example-pulumi-state
