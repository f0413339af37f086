"""The workflows' own steps, against a Git remote, the sandbox as someone's cluster, and state on S3."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool
from support import CHECKOUT, crashing, github, s3
from support.files import Files, app
from support.programs import file_server
from support.yard import Yard

ACTIONLINT = Tool("actionlint", "1", ("actionlint", "shellcheck"), (Conda(("actionlint>=1.7", "shellcheck")),))


def test_actionlint_finds_nothing(tmp_path):
    for root in (CHECKOUT, Files(tmp_path).init().root):
        files = sorted(root.glob(".github/workflows/*.yml"))
        command = [ACTIONLINT.program, f"-shellcheck={ACTIONLINT.bin}/shellcheck", *files]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert (len(files), done.returncode) == (3, 0), done.stdout


@pytest.mark.long
def test_preview_deploy_drift_and_recover_as_the_workflows_run_them(yard, tmp_path):
    origin, folders = Yard(tmp_path), (tmp_path / f"job-{number}" for number in itertools.count())
    origin.init()
    env = origin.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)}
    env |= {"MLYARD_CACHE": str(ACTIONLINT.bin.parents[2]), "AWS_EC2_METADATA_DISABLED": "true"}
    secrets = {"PULUMI_CONFIG_PASSPHRASE": "open sesame", **s3.CREDENTIALS}
    context = {f"secrets.{name}": value for name, value in secrets.items()}
    context["secrets.KUBECONFIG"] = yard.sandbox.kubeconfig.read_text()

    def job(workflow, name, passes=True, command="up"):
        facts = context | {"github.sha": origin.commit(), "inputs.recover && 'recover' || 'up'": command}
        passed, log, summary = github.run_job(origin, workflow, name, next(folders), env, facts)
        assert passed == passes, log
        return log + summary

    with s3.bucket(tmp_path / "s3") as backend:
        ci = {"state": backend, "kubeconfigSecret": "KUBECONFIG", "envSecrets": {name: name for name in secrets}}
        cluster = {"context": "mlyard-sandbox", "platform": False, "gpus": "none"}
        images = yard.sandbox.read("images") | {"builder": "none"}
        origin.set_stack("rack", cluster=cluster, registry={"url": "example.com/ml"}, images=images, ci=ci)
        origin.put(file_server())
        origin.mlyard("workflows")
        job("deploy", "validate")
        job("deploy", "up-rack")
        assert yard.get("deployment", "web-server", "-n", "mlyard-rack")["status"]["readyReplicas"] == 1

        job("drift", "drift-rack")
        yard.kubectl("delete", "service/web-server", "-n", "mlyard-rack")
        assert "Service web-server" in job("drift", "drift-rack", passes=False)

        origin.put(file_server(memory="300Mi"))
        summary = job("pull-request", "preview-rack")
        assert "**restarts** App `web`: `services.server.memory (none) → 300Mi`\n  - `1 pod ready now`" in summary
        assert "<summary>Pulumi's preview" in summary

        origin.put(*(app(f"idle-{number}", replicas=0) for number in range(25)))
        origin.commit()
        origin.env = env | secrets | {"PULUMI_BACKEND_URL": backend, "KUBECONFIG": str(yard.sandbox.kubeconfig)}
        api = yard.api()
        assert crashing.kill_up(origin, lambda: api.get("Deployment", "idle-0-server", "mlyard-rack"), "--stack=rack")
        origin.git("revert", "--no-edit", "HEAD")
        assert "Removing the lock" in job("deploy", "up-rack", command="recover")
        job("drift", "drift-rack")
        assert len(yard.get("deployments,services", "-n", "mlyard-rack")) == 2
        origin.mlyard("destroy", "--stack=rack", "--delete-data")
