"""A real etcd and API server on loopback, with no kubelet, and the programs that a test wants beside them."""

import contextlib
import itertools
import json
import os
import random
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import yaml

from mlyard import render
from mlyard.api import resources
from mlyard.cluster.api import Api
from mlyard.errors import MlyardError
from mlyard.tools import catalog
from support.files import Files
from support.yard import eventually

NAMESPACE = "mlyard-local"
_CONTROLLER = f"system:serviceaccount:{resources.SYSTEM_NAMESPACE}:mlyard-controller"
_MADE_BY_TESTS = (
    *("Submission", "Run", "Experiment", "Trial", "Pool", "JobSet", "Job", "Workload", "LocalQueue", "ClusterQueue"),
    *(
        "ResourceFlavor",
        "Pod",
        "Node",
        "Deployment",
        "ReplicaSet",
        "PersistentVolumeClaim",
        "ConfigMap",
        "Secret",
        "Service",
        "Lease",
    ),
)
# Below the range from which the kernel gives ports to clients, one of which could take a port between probe and use.
_PORTS = itertools.count(random.randrange(15000, 30000))


def free_port():
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


class ApiServer:
    def __init__(self, folder):
        self.folder, self.port, self.processes = folder, free_port(), {}
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self.kubeconfig = folder / "kubeconfig"

    def start(self, name, *command, **env):
        with (self.folder / f"{name}.log").open("a") as log:
            env = os.environ | {"KUBECONFIG": str(self.kubeconfig)} | env
            self.processes[name] = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def log_of(self, name):
        return (self.folder / f"{name}.log").read_text()

    def api(self, context="admin"):
        """`controller` is a login with the controller's own role."""
        return Api(context, str(self.kubeconfig))

    def kubectl(self, *arguments, stdin=""):
        flags = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        command = [self._kubectl, *flags, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def boot(self):
        self._kubectl, self._bin = catalog.KUBECTL.program, catalog.KUBERNETES.bin
        self._kueue, self._jobset = catalog.KUEUE.install(), catalog.JOBSET.install()
        peers = f"http://127.0.0.1:{free_port()}"
        urls = [f"--{flag}-urls={self._etcd}" for flag in ("listen-client", "advertise-client")]
        flags = [
            f"--data-dir={self.folder}/etcd",
            f"--listen-peer-urls={peers}",
            "--unsafe-no-fsync",
            "--log-level=warn",
        ]
        self.start("etcd", catalog.ETCD.program, *urls, *flags)
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-days", "2"]
        files = ["-keyout", self.folder / "tls.key", "-out", self.folder / "tls.crt"]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files],
            check=True,
            capture_output=True,
        )
        tokens = {"admin": secrets.token_hex(), "controller": secrets.token_hex()}
        lines = [
            f"{tokens['admin']},admin,1,system:masters",
            f"{tokens['controller']},{_CONTROLLER},2,system:serviceaccounts",
        ]
        (self.folder / "tokens").write_text("\n".join(lines))
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.folder / "tls.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}} for name, token in tokens.items()],
            "contexts": [{"name": name, "context": {"cluster": "test", "user": name}} for name in tokens],
            "current-context": "admin",
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))
        self.start_api_server()

    def start_api_server(self):
        key = self.folder / "tls.key"
        flags = {
            "etcd-servers": self._etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self.port,
            "tls-cert-file": self.folder / "tls.crt",
            "tls-private-key-file": key,
            "token-auth-file": self.folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/16",
            # These need controllers that most tests do without.
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
        }
        self.start(
            "kube-apiserver", self._bin / "kube-apiserver", *(f"--{name}={each}" for name, each in flags.items())
        )
        eventually(self._answers)

    def _answers(self):
        with contextlib.suppress(MlyardError):
            # For a moment after its start, it serves its own kinds and refuses the others.
            self.api().list("Run")
            return self.api().get("Namespace", "default")

    def install_platform(self):
        """Apply mlyard's definitions and roles as they are rendered, and JobSet's definition."""
        repo = Files(self.folder / "repo")
        repo.write("Pulumi.yaml", "name: demo\nruntime: python\nstackConfigDir: stacks\n")
        repo.write("stacks/Pulumi.local.yaml", "config: {}\n")
        kinds = ("Namespace", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
        objects = [obj for obj in render.objects(repo.resolve()) if obj["kind"] in kinds]
        self._define(objects + [yaml.safe_load(file.read_text()) for file in self._jobset.glob("chart/crds/*.yaml")])

    def install_kueue(self):
        """Apply Kueue's definitions in their stored version alone, so that no request needs its webhooks."""
        objects = []
        for file in self._kueue.glob("chart/templates/crd/*.yaml"):
            obj = yaml.load(re.sub(r"(?s)\{\{.*?\}\}", "", file.read_text()), yaml.CSafeLoader)
            obj["spec"]["versions"] = [each for each in obj["spec"]["versions"] if each["storage"]]
            if "conversion" in obj["spec"]:
                obj["spec"]["conversion"]["webhook"]["clientConfig"]["service"] |= {"name": "none", "namespace": "none"}
            objects.append(obj | {"metadata": {"name": obj["metadata"]["name"]}})
        self._define(objects)

    def _define(self, objects):
        api = self.api()
        for obj in objects:
            api.apply(obj, "test")
        eventually(
            lambda: all(resources.condition(each, "Established") for each in api.list("CustomResourceDefinition"))
        )

    def start_kueue(self, **more):
        config = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "namespace": resources.SYSTEM_NAMESPACE,
            "integrations": {"frameworks": ["batch/job", "jobset.x-k8s.io/jobset"]},
            "featureGates": {"VisibilityOnDemand": False},
        }
        # Without certificates of its own making, Kueue looks for some under /etc.
        secret = {"name": "kueue-webhook-server-cert", "namespace": resources.SYSTEM_NAMESPACE}
        self.api().create({"kind": "Secret", "metadata": secret})
        self._start_manager("kueue", self._kueue, config | more)

    def _start_manager(self, name, tool, config):
        certificates = self.folder / "k8s-webhook-server" / "serving-certs"
        certificates.mkdir(parents=True, exist_ok=True)
        for file in ("tls.crt", "tls.key"):
            (certificates / file).write_bytes((self.folder / file).read_bytes())
        config |= {
            "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": free_port(), "certDir": str(certificates)},
            "leaderElection": {"leaderElect": False},
            "internalCertManagement": {"enable": name == "kueue"},
            "clientConnection": {"qps": 500, "burst": 500},
        }
        (file := self.folder / f"{name}.yaml").write_text(json.dumps(config))
        self.start(name, tool / "bin" / "manager", f"--config={file}", "--zap-log-level=error", TMPDIR=str(self.folder))

    def start_workload_controllers(self):
        """Start what takes a JobSet to pods on nodes."""
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        common += ["--kube-api-qps=500", "--kube-api-burst=500"]
        controllers = "--controllers=job-controller,garbage-collector-controller"
        self.start("kube-controller-manager", self._bin / "kube-controller-manager", *common, controllers)
        self.start("kube-scheduler", self._bin / "kube-scheduler", *common)
        self._start_manager(
            "jobset", self._jobset, {"apiVersion": "config.jobset.x-k8s.io/v1alpha1", "kind": "Configuration"}
        )

    def start_controller(self, name="controller"):
        """Start a replica with its own role. Return the URLs of its health and of its metrics."""
        health, metrics = f"http://127.0.0.1:{free_port()}/healthz", free_port()
        flags = ["--pools", "--context=controller", f"--metrics-port={metrics}", f"--result-port={free_port()}"]
        self.start(name, sys.executable, "-m", "mlyard.controller", health, *flags)
        return health, f"http://127.0.0.1:{metrics}/metrics"

    def clear(self):
        """Stop what a test started, and delete what it made."""
        for name in set(self.processes) - {"etcd", "kube-apiserver"}:
            self.kill(name)
            (self.folder / f"{name}.log").unlink()
        api = self.api()
        for kind in _MADE_BY_TESTS:
            for obj in api.list(kind):
                if obj["metadata"].get("namespace") in (None, NAMESPACE, resources.SYSTEM_NAMESPACE):
                    if obj["metadata"].get("finalizers"):
                        api.patch(obj, {"metadata": {"finalizers": None}})
                    api.delete(obj, gracePeriodSeconds=0, propagationPolicy="Background")


def fetched(url):
    """Return the body, or None if the server is not there or not well."""
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as answer:
        return answer.read().decode()
    return None


@contextlib.contextmanager
def running(*, with_kueue=True):
    with tempfile.TemporaryDirectory(prefix="mlyard-api-") as folder:
        server = ApiServer(Path(folder))
        try:
            server.boot()
            server.install_platform()
            if with_kueue:
                server.install_kueue()
            yield server
        finally:
            for name in reversed(list(server.processes)):
                server.kill(name)
