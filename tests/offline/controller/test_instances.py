"""The instances of an app start in order, and only as they fit."""

from mlyard.api import resources
from mlyard.cluster.workloads import pods
from support import objects
from support.files import document, pool
from support.objects import NAMESPACE, A

SERVICES = {
    "master": {"image": "a", "cpu": 1},
    "worker": {"image": "a", "cpu": 1, "replicas": 3, "essential": 1, "startOrder": 1},
}


def deploy(repo, cluster, name="group", services=SERVICES):
    repo.put(document("App", name, services=services))
    cluster.put(repo.rendered("Service", name))
    for instance in ("master0", "worker0", "worker1", "worker2"):
        pod = repo.rendered("Deployment", f"{name}-{instance}")["spec"]["template"]
        metadata = pod["metadata"] | {"name": f"{name}-{instance}", "namespace": NAMESPACE}
        cluster.put({"kind": "Pod", "metadata": metadata, "spec": pod["spec"]})


def step(cluster, node="one"):
    """Return the instances that were let start, and start them as the scheduler and the kubelet would."""
    cluster.settle()
    opened = [pod for pod in cluster.list("Pod") if not (pods.is_gated(pod) or "nodeName" in pod["spec"])]
    for pod in opened:
        cluster.api.delete(pod)
        metadata = {key: pod["metadata"][key] for key in ("name", "namespace", "labels")}
        main = {
            "name": "main",
            "image": "a",
            "imageID": "",
            "ready": True,
            "restartCount": 0,
            "containerID": "test://1",
        }
        status = {"phase": "Running", "containerStatuses": [main]}
        cluster.put({"kind": "Pod", "metadata": metadata, "spec": pod["spec"] | {"nodeName": node}, "status": status})
    return [pod["metadata"]["name"] for pod in opened]


def test_essential_instances_start_in_order_and_elastic_ones_as_they_fit(repo, cluster):
    cluster.put(objects.node("one", cpu=3))
    deploy(repo, cluster)
    assert [step(cluster) for _ in range(4)] == [["group-master0"], ["group-worker0"], ["group-worker1"], []]
    cluster.put(objects.node("one", cpu=4))
    assert step(cluster) == ["group-worker2"]


def test_none_starts_until_all_the_essential_ones_fit(repo, cluster):
    def reasons():
        return [resources.annotations_of(pod).get(resources.GATE, "") for pod in cluster.list("Pod")]

    cluster.put(objects.node("one", cpu=1))
    deploy(repo, cluster)
    assert (step(cluster), ["room for 0 of 1 worker pods" in each for each in reasons()]) == (
        [],
        [True, True, False, False],
    )
    cluster.put(objects.node("one", cpu=2))
    assert (step(cluster), any(reasons())) == (["group-master0"], False)


def test_of_two_apps_that_cannot_both_fit_one_starts_whole(repo, cluster):
    cluster.put(objects.node("one", cpu=3))
    for name in ("first", "second"):
        deploy(repo, cluster, name)
    assert [step(cluster) for _ in range(2)] == [["first-master0"], ["first-worker0"]]


def test_an_elastic_instance_takes_no_gpu_that_a_run_waits_for(repo, cluster):
    cluster.add_pool(4, names=["one"], taints=[])
    cluster.players = []
    repo.put(pool(per_node=4, nodes={"names": ["one"]}, taints=[]))
    cluster.submit(A, roles=objects.workers(1, 2))
    deploy(repo, cluster, services=SERVICES | {"worker": SERVICES["worker"] | {"gpus": 1}})
    assert [step(cluster) for _ in range(4)] == [["group-master0"], ["group-worker0"], ["group-worker1"], []]
    cluster.ask(cancelled=True)
    assert step(cluster) == ["group-worker2"]
