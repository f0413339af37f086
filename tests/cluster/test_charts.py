import pytest

from mlyard.model.images import JOBSET_CHART, JOBSET_VERSION
from mlyard.tools import catalog
from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool
from support.registry import registry

HELM = Tool("helm", "3", ("helm",), (Conda(("kubernetes-helm",)),))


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
