"""A user's repository with a sandbox of its own, driven through the real commands."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from mlyard.cluster.api import Api
from mlyard.sandbox import lifecycle
from mlyard.sandbox.layout import Sandbox
from support.files import Files

_NOT_INHERITED = ("MLYARD_", "PULUMI_", "KUBECONFIG", "DOCKER_")
_INHERITED = ("MLYARD_CACHE", "MLYARD_PACKAGES_ONLY")


class Yard(Files):
    def __init__(self, home):
        super().__init__(home / "repo")
        self.root.mkdir()
        self.sandbox = Sandbox(home / "sandbox")
        self.mlyard_command = [sys.executable, "-m", "mlyard"]
        self.env = {k: v for k, v in os.environ.items() if k in _INHERITED or not k.startswith(_NOT_INHERITED)}
        # Neither the user's sandbox, nor their clusters, nor their Docker engine is ever reached.
        self.env |= {
            "MLYARD_SANDBOX": str(self.sandbox.folder),
            "KUBECONFIG": str(home / "no-kubeconfig"),
            "DOCKER_HOST": f"unix://{home}/no-docker.sock",
        }

    def run(self, *command, code=0, stdin=""):
        done = subprocess.run(
            command, cwd=self.root, env=self.env, input=stdin, capture_output=True, text=True, timeout=3600
        )
        done.text = done.stdout + done.stderr
        assert "Traceback (most" not in done.stderr or code != 0, done.text
        assert code is None or done.returncode == code, f"{command} exited {done.returncode}:\n{done.text}"
        return done

    def mlyard(self, *arguments, **options):
        return self.run(*self.mlyard_command, *arguments, **options)

    def in_shell(self, script, stack="local", **options):
        """Run plain commands after `eval "$(mlyard env)"`."""
        return self.run(
            "bash", "-ec", f'eval "$({shlex.join(self.mlyard_command)} env -s {stack})"; {script}', **options
        )

    def kubectl(self, *arguments, **options):
        from mlyard.tools import catalog

        flags = [f"--kubeconfig={self.sandbox.kubeconfig}", f"--cache-dir={self.root.parent}/kube-cache"]
        return self.run(catalog.KUBECTL.program, *flags, "--namespace=mlyard-local", *arguments, **options)

    def dry_run(self, objects, stack):
        """Have the API server check the objects, and the JobSets and Jobs that would be made from them."""
        job_sets = [
            {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": run}, "spec": template}
            for obj in objects
            if obj["kind"] == "Submission" and "experiment" not in obj["spec"]
            for run, template in [(f"{obj['metadata']['name']}-{obj['spec']['runId']}", obj["spec"]["template"])]
        ]
        # JobSet's schema knows a Job's fields, but not the rules for their values.
        jobs = [
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": each["name"]}, **each["template"]}
            for job_set in job_sets
            for each in job_set["spec"]["replicatedJobs"]
        ]
        assert jobs
        # A dry run makes no namespace for the objects after it.
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects + job_sets + jobs})
        items = items.replace(f'"namespace": "mlyard-{stack}"', '"namespace": "default"')
        items = items.replace('"nodePort": 30500', '"nodePort": 30599')
        flags = ["--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "--filename=-"]
        done = self.kubectl("apply", "--namespace=", *flags, stdin=items)
        assert len(done.stdout.splitlines()) == len(objects + job_sets + jobs)

    def api(self):
        return Api("mlyard-sandbox", str(self.sandbox.kubeconfig))

    def get(self, kind, *arguments):
        found = json.loads(self.kubectl("get", kind, *arguments, "--output=json").stdout)
        return found.get("items", found)

    def status(self, name, *options):
        return json.loads(self.mlyard("status", name, "--format=json", *options).stdout)["specs"][0]

    def preview(self):
        [stack] = json.loads(self.mlyard("preview", "--format=json").stdout)["stacks"]
        return {change["name"]: change["effect"] for change in stack["changes"]}

    def results(self, name):
        return json.loads(self.mlyard("experiment", "results", name, "--format=json").stdout)

    def controller_image(self):
        """An image that has gRPC, with no build of its own."""
        pod = self.get("deployment", "mlyard-controller", "-n", "mlyard-system")["spec"]["template"]["spec"]
        return pod["containers"][0]["image"]

    def runs(self, name):
        return {run["spec"]["runId"]: run.get("status", {}) for run in self.get("runs", f"-lmlyard.dev/name={name}")}

    def volume_folder(self, name, namespace="mlyard-local"):
        return self.sandbox.folder / "volumes" / self.get("pvc", name, "-n", namespace)["spec"]["volumeName"]

    @contextlib.contextmanager
    def opened(self, *arguments):
        """Yield the URL that `mlyard open`, or another command that serves, prints."""
        command = [*self.mlyard_command, *arguments]
        with subprocess.Popen(command, cwd=self.root, env=self.env, stdout=subprocess.PIPE, text=True) as forward:
            try:
                url = forward.stdout.readline().strip()
                assert url.startswith("http://127.0.0.1:")
                yield url
            finally:
                forward.terminate()

    def ask(self, target, path="/", body=None):
        """Send a request through `mlyard open`."""
        data = body and json.dumps(body).encode()
        with self.opened("open", target) as url, urllib.request.urlopen(url + path, data, timeout=30) as answer:
            return json.load(answer)


@contextlib.contextmanager
def temporary_yard():
    # pytest's own folders have paths that are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="mlyard-") as home:
        yard = Yard(Path(home).resolve())
        try:
            yield yard
        finally:
            lifecycle.delete(yard.sandbox)


def eventually(condition, seconds=120):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.5)
    return value
