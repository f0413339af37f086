"""A sandbox whose stack follows a private repository, on a Gitea that runs in a pod there."""

import contextlib
import json
import subprocess

from mlyard.api import resources
from mlyard.api.updates import Outcome
from mlyard.cluster import following
from mlyard.tools import catalog
from support import gitea, yard
from support.files import app, volume
from support.yard import eventually

NAMESPACE, SERVICE = "mlyard-local", "gitea.default.svc"
INTERVAL = 5


class Followed:
    def __init__(self, made, host):
        self.yard, self.host, self.api = made, host, made.api()

    def set_source(self, **more):
        url = f"https://{SERVICE}:{self.host.port}/{gitea.PROJECT}.git"
        login = {"token": {"secret": "git-token"}, "host": "gitea", "certificate": self.host.certificate}
        self.yard.set_stack(source={"git": url, "interval": f"{INTERVAL}s", **login} | more)

    def push(self, *options):
        self.yard.commit()
        return self.host.push(self.yard, *options)

    def now(self):
        return following.read(self.api, NAMESPACE)

    def until(self, commit, outcome=Outcome.DEPLOYED, seconds=300):
        """Return the commit's update, once it has that outcome."""

        def reached():
            last = self.now().record.last
            return last if last and (last.commit, last.outcome) == (commit, outcome) else None

        try:
            return eventually(reached, seconds)
        except AssertionError:
            raise AssertionError(f"not {outcome}: {self.now()}") from None

    def pods(self):
        found = self.api.list("Pod", resources.SYSTEM_NAMESPACE, {resources.NAME: resources.RECONCILER})
        return [each["metadata"]["name"] for each in found if not resources.is_leaving(each)]

    def serve_git(self):
        body = {"selector": {"app": "gitea"}, "ports": [{"port": self.host.port}]}
        self.api.create({"kind": "Service", "metadata": {"name": "gitea", "namespace": "default"}, "spec": body})


@contextlib.contextmanager
def stack():
    with yard.temporary_yard() as made:
        made.mlyard("init")
        made.put(volume(), app("pulls-python", replicas=0))
        made.mlyard("up")
        host = gitea.Gitea(made.root.parent / "gitea", address="0.0.0.0", names=[SERVICE])
        followed = Followed(made, host)
        with _in_a_pod(made, host):
            followed.serve_git()
            made.commit()
            host.hold(made)
            made.mlyard("secret", "set", "git-token", stdin=host.token)
            followed.set_source()
            commit = followed.push()
            made.mlyard("up")
            followed.until(commit)
            yield followed


@contextlib.contextmanager
def _in_a_pod(made, host):
    """Run the machine's Gitea in a pod, and forward its port."""
    folders = {"programs": str(host.prefix), "data": str(host.folder)}
    container = {
        "name": "gitea",
        "image": made.get("deployment", "pulls-python-server")["spec"]["template"]["spec"]["containers"][0]["image"],
        "command": [*host.command, "web"],
        "env": [{"name": name, "value": value} for name, value in host.variables.items()],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
        "readinessProbe": {"tcpSocket": {"port": host.port}, "periodSeconds": 1},
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()]
    metadata = {"name": "gitea", "labels": {"app": "gitea"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    pod["spec"] = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    made.kubectl("create", "--namespace=default", "--filename=-", stdin=json.dumps(pod))
    made.kubectl("wait", "--namespace=default", "pod/gitea", "--for=condition=Ready", "--timeout=180s")
    command = [catalog.KUBECTL.program, f"--kubeconfig={made.sandbox.kubeconfig}", "--namespace=default"]
    with subprocess.Popen([*command, "port-forward", "gitea", str(host.port)], stdout=subprocess.DEVNULL) as forward:
        try:
            host.wait()
            yield
        finally:
            forward.terminate()
