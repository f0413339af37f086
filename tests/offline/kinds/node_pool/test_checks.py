import itertools

import pytest

from mlyard.model import gpus
from support.files import app, job, pool, volume


def card(model="T4", per_node=2, driver=None, **fields):
    gpu = {"model": model, "perNode": per_node, "driverVersion": driver}
    return pool("p", gpu=gpu | fields.pop("gpu", {}), **fields)


def said(repo, *specs):
    repo.put(volume(), *specs)
    return [f"{each.severity}: {each.field}: {each.message}" for each in repo.problems()]


def training(replicas=1, each=1, **fields):
    workers = {"replicas": replicas, "gpus": each} | fields.pop("workers", {})
    return job(workers=workers, volumes={"/d": "data"}, **fields)


KARPENTER = {"karpenter": {"max": 2, "cluster": "prod"}}


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        (card("Tesla V100"), card("V1000"), "gpu.model: 'V1000' is not a GPU that mlyard knows; did you mean 'V100'?"),
        (
            card("RTX", gpu={"memory": "24Gi", "computeCapability": 8.9}),
            card("RTX", gpu={"memory": "24Gi"}),
            "describe it",
        ),
        (card(sharing={"timeSlicing": 2}), card(sharing={"timeSlicing": 1}), "write 2 to 64"),
        (card(sharing={"timeSlicing": 64}), card(sharing={"timeSlicing": 10**6}), "write 2 to 64"),
        (pool("p", gpu=None), pool("p", gpu=None, sharing={"timeSlicing": 2}), "sharing: pool p has no GPUs"),
        (card("A100", sharing={"mig": {"1g.5gb": 7}}), card(sharing={"mig": {"1g.5gb": 7}}), "T4 of pool p has no MIG"),
        (
            card("H100", sharing={"mig": {"1g.10gb": 7}}),
            card("H100", sharing={"mig": {"1g.5gb": 7}}),
            "choose from 1g.10gb",
        ),
        (
            card("A100", sharing={"mig": {"2g.10gb": 3}}),
            card("A100", sharing={"mig": {"2g.10gb": 4}}),
            "take 8 of its 7",
        ),
        (
            card("A100", sharing={"mig": {"3g.20gb": 2}}),
            card("A100", sharing={"mig": {"3g.20gb": 2, "1g.5gb": 1}}),
            "would overlap",
        ),
        (
            card("A100", sharing={"mig": {"1g.5gb": 7}, "migStrategy": "single"}),
            card(sharing={"migStrategy": "single"}),
            "takes one profile",
        ),
        (card(teams={"a": 1, "b": 1}), card(teams={"a": 2, "b": 1}), "add up to 3, and pool p has 2"),
        (card(taints=["a=b:NoSchedule", {"key": "c"}]), card(taints=["a=b:NoExecute"]), "taints[0].effect"),
        (card(per_node=4, nodes=KARPENTER), card(nodes=KARPENTER), "set perNode to 1 or 4 or 8"),
        (
            card(per_node=1, nodes=KARPENTER),
            card(nodes={"karpenter": {"max": 1, "nodeClass": "a", "disk": "9Gi"}}),
            "its own disk",
        ),
        (card("V100", driver="580.65.06"), card("V100", driver="595.91.07"), "no longer drives a V100"),
        (card("H100", driver="525"), card("H100", driver="470.42.01"), "use 525.85.12 or later"),
        (card(driver="580.65.06", plugin="operator"), card(driver="580", plugin="operator"), "the whole version"),
    ],
)
def test_an_impossible_pool_is_refused_beside_its_possible_twin(repo, good, bad, expected):
    assert said(repo, good) == []
    [problem] = said(repo, bad)
    assert problem.startswith("error")
    assert expected in problem


def test_two_selectors_may_not_claim_the_same_nodes(repo):
    wide, narrow = ({"selector": {"rack": "7"} | more, "count": 1} for more in ({}, {"card": "t4"}))
    assert "selects every node of pool b" in said(repo, pool("a", nodes=wide), pool("b", nodes=narrow))[0]


def test_an_a100_has_these_full_layouts_and_no_more():
    a100 = gpus.CARDS["A100-40GB"]
    names = [name for name in a100.mig if name != "1g.10gb"]
    layouts = [
        dict(zip(names, counts, strict=True))
        for counts in itertools.product(range(8), range(4), range(3), range(2), range(2))
    ]
    full = [
        {name[:2]: count for name, count in layout.items() if count}
        for layout in layouts
        if gpus.mig_fits(a100, layout)
        and not any(gpus.mig_fits(a100, layout | {name: layout[name] + 1}) for name in names)
    ]
    assert sorted(sorted(each.items()) for each in full) == sorted(
        sorted(each.items())
        for each in [
            {"7g": 1},
            {"4g": 1, "3g": 1},
            {"4g": 1, "2g": 1, "1g": 1},
            {"4g": 1, "1g": 3},
            {"3g": 2},
            {"3g": 1, "2g": 2},
            {"3g": 1, "2g": 1, "1g": 2},
            {"3g": 1, "1g": 4},
            {"2g": 3, "1g": 1},
            {"2g": 2, "1g": 3},
            {"2g": 1, "1g": 5},
            {"1g": 7},
        ]
    )


@pytest.mark.parametrize(
    ("model", "driver", "fields", "expected"),
    [
        ("V100", "418", {"image": "tensorflow/tensorflow:2.1.0-gpu-py3"}, None),
        ("V100", "418.67", {"cuda": "10.1"}, None),
        ("V100", "418.67", {"cuda": "10.2"}, "error: cuda: CUDA 10.2 needs driver 440.33"),
        (
            "V100",
            "418.67",
            {"image": "nvidia/cuda:12.4.1-runtime-ubuntu22.04"},
            "error: image: CUDA 12.4 needs driver 525.60.13",
        ),
        (
            "T4",
            "418",
            {"image": "tensorflow/tensorflow:2.17.0-gpu"},
            "error: image: CUDA 12.3 (TensorFlow 2.17) needs driver",
        ),
        ("V100", "580.65.06", {"cuda": "12.9"}, None),
        ("V100", None, {"cuda": 13}, "error: cuda: CUDA 13 needs compute capability 7.5"),
        (
            "T4",
            "535.54.03",
            {"image": "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"},
            "warning: image: CUDA 12.4 came with driver 550",
        ),
        ("T4", "580.65.06", {"cuda": "14.0"}, "warning: cuda: CUDA 14.0 is newer than mlyard's table"),
        ("H100", None, {"image": "a.io/torch:2.0-cu117"}, "warning: image: CUDA 11.7 predates the H100"),
        (
            "H100",
            None,
            {"image": "tensorflow/tensorflow:2.15.0-gpu"},
            "warning: image: TensorFlow 2.15 has no code for a H100",
        ),
        (
            "T4",
            None,
            {"image": "tensorflow/tensorflow:2.21.0"},
            "warning: image: tensorflow/tensorflow:2.21.0 has no CUDA",
        ),
        (
            "T4",
            None,
            {"image": "tensorflow/tensorflow:2.1.0-gpu", "cuda": "12.2"},
            "error: cuda: TensorFlow 2.1 needs CUDA 10.1",
        ),
        ("T4", "418", {"image": "tensorflow/tensorflow:latest-gpu"}, "warning: image: its CUDA is not known"),
        ("T4", "535.54.03", {"image": "a.io/own:1"}, None),
        ("T4", "470.82.01", {"image": "nvcr.io/nvidia/pytorch:22.12-py3"}, None),
        ("T4", "570.26", {"image": "nvcr.io/nvidia/pytorch:25.08-py3"}, "warning: image: CUDA 13 (NVIDIA's"),
        ("T4", "418", {"image": {"build": "docker"}}, "error: image: CUDA 12.4"),
    ],
)
def test_driver_cuda_card_and_tensorflow_are_held_against_each_other(repo, model, driver, fields, expected):
    repo.write("apps/train/docker/Dockerfile", "FROM golang AS a\nFROM nvidia/cuda:12.4.1-base\n")
    problems = said(repo, card(model, driver=driver), training(**fields))
    assert [each.startswith(expected) for each in problems] == [True] * bool(expected), problems


TWO_NODES = card(per_node=3, nodes={"names": ["a", "b"]})
MIXED = card("A100", 1, sharing={"mig": {"1g.5gb": 3, "4g.20gb": 1}})


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        ([TWO_NODES, training(6)], None),
        ([TWO_NODES, training(7)], "error: workers.replicas: train needs 7 GPUs (7 x 1), and pool p has 6"),
        ([TWO_NODES, training(3, 2)], "which fit 2 such replicas"),
        ([TWO_NODES, app("a", gpus=3), app("b", gpus=1, replicas=3)], None),
        ([TWO_NODES, app("a", gpus=3), app("b", gpus=1, replicas=4)], "servers together need 7 GPUs (b 4, a 3)"),
        (
            [TWO_NODES, app(gpus=1), training(6)],
            "warning: workers.replicas: train needs 6 GPUs, pool p has 6, and servers hold 1",
        ),
        ([card(sharing={"timeSlicing": 2}), training(4)], None),
        ([card(sharing={"timeSlicing": 2}), training(1, 2)], "warning: workers.gpus: pool p is time-sliced"),
        ([MIXED, training(3, workers={"mig": "1g.5gb"})], None),
        ([MIXED, training(1, 2, workers={"mig": "1g.5gb"})], "warning: workers.gpus: a CUDA process sees one MIG"),
        ([MIXED, training(2, workers={"mig": "4g.20gb"})], "and pool p has 1"),
        ([MIXED, training(workers={"pool": "p"})], "offers 1g.5gb, 4g.20gb; set `mig:`"),
        ([card(), training(workers={"pool": "p", "mig": "1g.5gb"})], "pool p is not sliced"),
        ([card(teams={"vision": 1}), training(team="Vision")], "did you mean 'vision'?"),
    ],
)
def test_what_a_pool_cannot_hold_is_said_with_the_numbers(repo, specs, expected):
    problems = said(repo, *specs)
    assert (bool(problems), all(expected in each for each in problems)) == (bool(expected), True), problems


def test_the_diff_for_a_smaller_pool_names_what_no_longer_fits(repo, mlyard):
    repo.put(volume(), TWO_NODES, training(2), app(gpus=1), training(2) | {"name": "other"})
    repo.write("apps/other/train.py", "")
    repo.commit()
    assert (
        "no longer fit these at once, so jobs will queue: other (2), train (2), web (1)"
        in mlyard("scale", "p", "-1", cwd=repo.root).stderr
    )
    assert repo.effects() == {"p": "updates"}
    repo.put(card(per_node=1))
    assert (
        "train needs 2 GPUs (2 x 1), and pool p has 1"
        in mlyard("diff", "--format=markdown", cwd=repo.root, code=1).stdout
    )


def test_scale_edits_a_pool_a_service_or_a_job_and_says_when_that_reruns(repo, mlyard):
    def scale(*arguments, code=0):
        return mlyard("scale", *arguments, cwd=repo.root, code=code).stderr

    cloud = pool("cloud", gpu=None, nodes=KARPENTER)
    repo.put(volume(), card(nodes={"names": ["t4-09", "t4-02"]}), cloud, training(), app())
    scale("p", "+2")
    scale("cloud", "5", "--stack=local")
    assert "local: web updates" in scale("web", "+2")
    assert "local: train reruns: workers.replicas 1 → 8" in scale("train", "8")
    assert "train needs 8 GPUs" in scale("p", "-1", code=1)
    assert "cannot have -1" in scale("web/server", "-4", code=1)
    scale("web", "many", code=2)
    stack = repo.resolve()
    assert stack.pools["p"].nodes.names == ("t4-09", "t4-02", "t4-10", "t4-11")
    assert (stack.pools["cloud"].nodes.size, stack.specs["web"].spec.roles[0].replicas) == (5, 3)
