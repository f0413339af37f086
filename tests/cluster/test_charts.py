import contextlib
import json
import socket
import subprocess

import pytest

from mlyard.model.images import JOBSET_CHART, JOBSET_VERSION
from mlyard.tools import catalog
from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool
from support.yard import eventually

HELM = Tool("helm", "3", ("helm",), (Conda(("kubernetes-helm",)),))


@contextlib.contextmanager
def registry(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}, "http": {"addr": address}}
    (file := folder / "config.yml").write_text(json.dumps(config))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([catalog.REGISTRY.program, "serve", file], **quiet) as server:
        try:
            eventually(lambda: not subprocess.run([catalog.CRANE.program, "catalog", address], **quiet).returncode)
            yield address
        finally:
            server.terminate()


@pytest.mark.long
def test_a_release_moves_to_a_cached_chart_in_place_and_then_needs_no_registry(yard, tmp_path):
    def controller():
        metadata = yard.get("deployment", "jobset-controller", "-n", "mlyard-system")["metadata"]
        return metadata["uid"], yard.get("replicasets", "-n", "mlyard-system", "-lapp.kubernetes.io/name=jobset")

    yard.mlyard("up")
    before, cache = controller(), tmp_path / "helm"
    with registry(tmp_path) as address:
        helm = ["env", f"HELM_CACHE_HOME={cache}", f"HELM_CONFIG_HOME={cache}", HELM.program]
        yard.run(*helm, "package", catalog.JOBSET.install() / "chart", f"--version={JOBSET_VERSION}", "-d", cache)
        yard.run(*helm, "push", *cache.glob("*.tgz"), f"oci://{address}/charts", "--plain-http")
        yard.set_stack(images={"replace": {JOBSET_CHART: f"{address}/charts/jobset:{JOBSET_VERSION}"}})
        assert "Deployed stack local: 1 changed (" in yard.mlyard("up").stderr
    said = yard.mlyard("up", "--full").stderr
    assert ("Deployed stack local: no changes" in said, "warning" in said) == (True, False)
    assert controller()[0] == before[0]
    assert [each["metadata"]["uid"] for each in controller()[1]] == [each["metadata"]["uid"] for each in before[1]]
