"""A repository whose stack `local` deploys to a real API server with no kubelet, and owns no platform there."""

import contextlib
import tempfile
from pathlib import Path

from mlyard.tools import catalog
from support import api_server
from support.yard import Yard

NAMESPACE = "guest"
_CONTROLLERS = ("deployment", "replicaset", "garbage-collector", "persistentvolumeclaim-protection")


@contextlib.contextmanager
def on_an_api_server():
    with api_server.running(with_kueue=False) as server, tempfile.TemporaryDirectory(prefix="mlyard-") as home:
        flags = [f"--kubeconfig={server.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        flags.append("--controllers=" + ",".join(f"{name}-controller" for name in _CONTROLLERS))
        server.start("kube-controller-manager", catalog.KUBERNETES.bin / "kube-controller-manager", *flags)
        yard = Yard(Path(home).resolve()).init()
        yard.env["KUBECONFIG"], yard.api = str(server.kubeconfig), server.api
        cluster = {"context": "admin", "namespace": NAMESPACE, "platform": False, "singleNode": True}
        yard.set_stack(cluster=cluster, registry={"url": "registry.invalid/ml"}, images={"builder": "none"})
        yield yard
