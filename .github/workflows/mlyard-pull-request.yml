# Written by `mlyard workflows`, from mlyard:ci in the stack files. Remove this line to keep your own edits.
name: mlyard pull-request
on:
  pull_request: {}
permissions: {}
concurrency:
  group: mlyard-pull-request-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  diff:
    name: diff
    runs-on: ubuntu-24.04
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
      - name: Validate
        run: mlyard validate
      - name: Compare
        run: mlyard diff --base "$BASE" --format json > "$RUNNER_TEMP/report.json"
        if: ${{ !cancelled() }}
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - name: Summarize
        run: mlyard github summary "$RUNNER_TEMP/report.json"
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: mlyard-report
          path: ${{ runner.temp }}/report.json
      - name: Check that the workflows match the stack files
        run: mlyard workflows --check
        if: ${{ !cancelled() }}
  comment:
    name: comment
    needs: diff
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository && github.event.pull_request.user.login != 'dependabot[bot]' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          ref: ${{ github.event.pull_request.base.sha }}
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
        with:
          enable-cache: false
        if: hashFiles('.github/requirements.txt') != ''
      - name: Install mlyard
        run: |
          uv venv --python 3.13 "$RUNNER_TEMP/mlyard"
          uv pip install --python "$RUNNER_TEMP/mlyard" --compile-bytecode --requirements .github/requirements.txt
          echo "$RUNNER_TEMP/mlyard/bin" >> "$GITHUB_PATH"
        if: hashFiles('.github/requirements.txt') != ''
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: mlyard-report
          path: ${{ runner.temp }}
        if: hashFiles('.github/requirements.txt') != ''
      - name: Comment
        run: mlyard github comment "$RUNNER_TEMP/report.json"
        env:
          GITHUB_TOKEN: ${{ github.token }}
        if: hashFiles('.github/requirements.txt') != ''
  preview-staging:
    name: preview staging
    needs: diff
    if: github.event.pull_request.head.repo.full_name == github.repository && github.event.pull_request.user.login != 'dependabot[bot]'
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
      - name: Preview
        run: mlyard preview --stack staging --format markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.STAGING_PASSPHRASE }}
          AWS_ACCESS_KEY_ID: ${{ secrets.STAGING_STATE_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.STAGING_STATE_KEY }}
          PULUMI_BACKEND_URL: s3://pulumi?endpoint=s3.staging.example.com&region=us-east-1&s3ForcePathStyle=true
  preview-production:
    name: preview production
    needs: diff
    if: github.event.pull_request.head.repo.full_name == github.repository && github.event.pull_request.user.login != 'dependabot[bot]'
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
      - name: Preview
        run: mlyard preview --stack production --format markdown >> "$GITHUB_STEP_SUMMARY"
        env:
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          PULUMI_BACKEND_URL: s3://example-pulumi-state
