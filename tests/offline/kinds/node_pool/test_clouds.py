import pytest

from support.files import pool

A100S = {"model": "A100", "perNode": 8}
SLICED = {"mig": {"1g.5gb": 7}, "migStrategy": "single"}
GKE = {"selector": {"cloud.google.com/gke-nodepool": "a"}, "count": 1}


def started(*types, **fields):
    settings = fields.pop("karpenter", {"cluster": "prod"}) | {"max": 2, "instanceTypes": list(types)}
    return pool("p", nodes={"karpenter": settings}, **fields)


def warnings(repo, spec):
    repo.put(spec)
    assert repo.errors() == []
    return {f"{each.field}: {each.message}" for each in repo.problems()}


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        (
            started("g4dn.12xlarge", per_node=4),
            started("g4dn.12xlarge", "g4dn.xlarge", per_node=4),
            "instanceTypes[1]: g4dn.xlarge has 1 of T4, and the pool's nodes have 4 of T4; use g4dn.12xlarge",
        ),
        (started("p4d.24xlarge", gpu=A100S), started("p4de.24xlarge", gpu=A100S), "has 8 of A100-80GB"),
        (started("g99.xlarge"), started("m5.large"), "m5.large has no GPU"),
        (started("m5.large", gpu=None), started("g5.xlarge", gpu=None), "g5.xlarge has GPUs and the pool has none"),
        (
            started(gpu=A100S, sharing=SLICED, plugin="operator"),
            started(gpu=A100S, sharing=SLICED),
            "sharing.mig: nothing slices the cards",
        ),
        (
            started(gpu=A100S, sharing=SLICED, karpenter={"nodeClass": "sliced"}),
            started(gpu=A100S, sharing=SLICED, plugin="cloud"),
            "sharing.mig: nothing slices the cards",
        ),
        (
            started("g4dn.xlarge", per_node=1, sharing={"timeSlicing": 4}),
            started(per_node=1, sharing={"timeSlicing": 4}),
            "a burst can even pass max",
        ),
        (
            pool("p", gpu=A100S, nodes=GKE, plugin="cloud", sharing=SLICED),
            pool("p", gpu=A100S, nodes=GKE, plugin="cloud", sharing={"mig": {"1g.5gb": 7}}),
            "wait for ever; add `migStrategy: single`",
        ),
        (
            pool("p", gpu=A100S, nodes=GKE, plugin="operator", sharing={"mig": {"1g.5gb": 1, "4g.20gb": 1}}),
            pool("p", gpu=A100S, nodes=GKE, plugin="cloud", sharing={"mig": {"1g.5gb": 1, "4g.20gb": 1}}),
            "keep one, with `migStrategy: single`",
        ),
    ],
)
def test_a_pool_that_its_cloud_would_contradict_is_warned_of_beside_its_twin(repo, good, bad, expected):
    assert [each for each in warnings(repo, good) if not each.endswith("keep max low")] == []
    [warning] = warnings(repo, bad) - warnings(repo, good)
    assert expected in warning


@pytest.mark.parametrize(
    ("spec", "limits"),
    [
        (started("g4dn.2xlarge", per_node=1), {"nvidia.com/gpu": "2"}),
        (started("g4dn.2xlarge", per_node=1, sharing={"timeSlicing": 4}), {"nvidia.com/gpu": "8", "cpu": "16"}),
        (started(per_node=1, sharing={"timeSlicing": 4}), {"nvidia.com/gpu": "8", "cpu": "128"}),
        (started(per_node=8, sharing={"timeSlicing": 2}), {"nvidia.com/gpu": "32", "cpu": "192"}),
        (started("g99.metal", "g4dn.xlarge", per_node=1, sharing={"timeSlicing": 2}), {"nvidia.com/gpu": "4"}),
    ],
)
def test_karpenter_holds_a_shared_pool_to_the_cpus_of_its_most_nodes(repo, spec, limits):
    repo.set_stack(cluster={"context": "c"}, registry={"url": "a.io"})
    repo.put(spec)
    assert repo.rendered("NodePool", "mlyard-pool-p")["spec"]["limits"] == {"nodes": "2"} | limits
