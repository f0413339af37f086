"""What `--help` shows under each command."""

EXAMPLES = {
    "init": ["my-platform --examples", "--context kind-kind"],
    "new": ["tfjob my-model", "ada --from notebook"],
    "validate": ["", "apps/mnist --stack production", "--serve"],
    "render": ["mnist --format json"],
    "import": ["submit.sh > apps/etl/app.yaml"],
    "schema": ["--write"],
    "catalog": ["", "notebook"],
    "diff": ["--base main --format markdown"],
    "set": ["mnist workers.replicas=4", "embedder/server memory=1Gi --stack production"],
    "scale": ["embedder +2"],
    "resize": ["datasets 50Gi"],
    "rerun": ["mnist"],
    "promote": ["embedder --from staging --to production"],
    "workflows": ["--check"],
    "up": ["", "--stack staging -- --refresh"],
    "preview": ["--stack production"],
    "drift": ["--repair"],
    "recover": ["--stack production"],
    "destroy": ["--stack staging --delete-data"],
    "env": ["--stack staging"],
    "status": ["--watch", "mnist"],
    "gpus": ["--format json"],
    "logs": ["mnist/worker-0 --follow"],
    "wait": ["mnist --timeout 600"],
    "open": ["notebook", "embedder/server --local-port 8080"],
    "shell": ["embedder -- ls /model"],
    "ui": ["--stack production --port 8000"],
    "doctor": ["--stack staging"],
    "submit": ["train.py --workers 4 --gpus 1 -- --epochs 3"],
    "cancel": ["mnist"],
    "retry": ["mnist"],
    "experiment results": ["embedder-cost --format csv"],
    "experiment report": ["embedder-cost --output report.html"],
    "experiment adopt": ["embedder-cost"],
    "experiment replay": ["table.csv --parameters batch,cpu --maximize qps --constraint 'latency<=0.1'"],
    "github summary": ["diff.json"],
    "github comment": ["diff.json"],
    "sandbox start": [""],
    "sandbox stop": [""],
    "sandbox delete": ["--yes"],
}


def epilog(command: str) -> str:
    # \b keeps the lines from being joined.
    return "\n".join(["\b", "Examples:", *(f"  mlyard {command} {each}".rstrip() for each in EXAMPLES[command])])
