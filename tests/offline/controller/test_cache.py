"""What the cache keeps, and what it lets go."""

from mlyard.api import resources
from support import objects
from support.objects import NAMESPACE, A


def test_of_a_strangers_pod_only_its_usage_is_kept_and_only_while_it_lasts(cluster):
    pod, cache = cluster.put(objects.strangers_pod("a", 1)), cluster.process.cache
    cluster.settle()
    assert (cache.list("Pod"), [each.gpus for each in cache.pod_usage()]) == ([], [{objects.GPU: 1}])
    cluster.set_status(pod, phase="Succeeded")
    cluster.settle()
    assert cache.pod_usage() == ()


def test_a_late_event_undoes_no_write_and_a_late_answer_brings_back_nothing(cluster):
    old, cache = cluster.put(objects.submission(A)), cluster.process.cache
    cluster.settle()
    cache.put(old)
    kept = cache.get("Submission", "job", NAMESPACE)
    assert (kept["status"]["runId"], kept["spec"]["files"]) == (A, {})
    cache.remove(resources.key_of(kept))
    cache.refresh(kept)
    assert cache.list("Submission", NAMESPACE, {resources.NAME: "job"}) == []


def test_a_nodes_report_that_changes_nothing_causes_no_pass(cluster):
    cluster.add_pool(1)
    cluster.set_status(
        cluster.list("Node")[0], conditions=[{"type": "Ready", "status": "True", "message": "still here"}]
    )
    assert not cluster.process.step(stale=())
