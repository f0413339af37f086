import shutil

import pytest

from mlyard import render
from mlyard.errors import RefusedError
from mlyard.infra import guards
from mlyard.infra.guards import commits
from mlyard.render import addons
from mlyard.repo import InvalidError
from support.controlled import Cluster
from support.deployed import cluster as deployed
from support.deployed import state_of
from support.fake_api import FakeApi
from support.files import app, document, job, pool, volume


def check(repo, api, stack="local", state=None):
    resolved = repo.resolve(stack)
    return guards.check(api, resolved, render.objects(resolved), state)


LOSSES = {
    "removed": lambda repo: repo.remove("data"),
    "no longer shared": lambda repo: repo.put(volume(shared=False, protect=False)),
    "moved to another class": lambda repo: repo.put(volume(storageClass="fast")),
}


@pytest.mark.parametrize("lose", LOSSES.values(), ids=LOSSES)
def test_a_volume_goes_only_once_protect_false_is_deployed(repo, lose):
    repo.put(volume(protect=False))
    unprotected = deployed(repo)
    repo.put(volume())
    protected = deployed(repo)
    lose(repo)
    with pytest.raises(RefusedError, match=r"volume data would be .* first deploy `protect: false`"):
        check(repo, protected)
    check(repo, unprotected)


def test_a_mounted_volume_is_not_replaced_because_its_deletion_would_hang(repo):
    repo.put(volume(protect=False), app(volumes={"/d": "data"}))
    api = deployed(repo)
    repo.put(volume(protect=False, storageClass="fast"))
    with pytest.raises(RefusedError, match="cannot be replaced while pods mount it"):
        check(repo, api)


def test_an_object_does_not_pass_from_one_spec_to_another_in_one_update(repo):
    repo.put(document("App", "a", services={"b-server": {"image": "x"}}))
    api = deployed(repo)
    repo.remove("a")
    repo.put(app("a-b"))
    with pytest.raises(RefusedError, match="a-b needs the name a-b-server"):
        check(repo, api)


def test_a_volume_may_grow_but_not_shrink(repo):
    repo.put(volume(size="2Gi"))
    api = deployed(repo)
    repo.put(volume(size="3Gi"))
    check(repo, api)
    repo.put(volume(size="1Gi"))
    with pytest.raises(RefusedError, match="cannot shrink from 2Gi to 1Gi"):
        check(repo, api)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cluster": {"namespace": "other"}}, "Namespace mlyard-local would be deleted"),
        ({"cluster": {"platform": False}}, "runs.mlyard.dev would be deleted"),
        ({"registry": {"url": "a.io/ml"}}, "volume mlyard-registry would be deleted"),
    ],
)
def test_settings_that_would_lose_data_are_refused(repo, settings, message):
    api = deployed(repo)
    repo.set_stack(**settings)
    with pytest.raises(RefusedError, match=message):
        check(repo, api)


def test_a_stack_takes_over_nothing_that_is_not_its_own(repo):
    api = deployed(repo)
    api.create({"kind": "Deployment", "metadata": {"name": "web-server", "namespace": "mlyard-local"}})
    repo.put(app())
    with pytest.raises(RefusedError, match="Deployment web-server exists and is not mlyard's"):
        check(repo, api)
    repo.set_stack("second", cluster={"sandbox": True})
    with pytest.raises(RefusedError, match=r"belongs to stack local of project demo\. To use its platform"):
        check(repo, api, "second")
    repo.set_stack("second", cluster={"sandbox": True, "platform": False})
    check(repo, api, "second")
    with pytest.raises(RefusedError, match="Deploy that stack first"):
        check(repo, FakeApi(), "second")


def test_the_platform_is_not_destroyed_under_another_stacks_jobs(repo):
    repo.put(job())
    api = deployed(repo)
    guards.check_destroy(api, repo.resolve())
    repo.set_stack("second", cluster={"sandbox": True, "platform": False})
    api.create(repo.rendered("Submission", "train", "second"))
    with pytest.raises(RefusedError, match="jobs of stack second"):
        guards.check_destroy(api, repo.resolve())


def test_a_pool_cannot_name_a_node_that_is_not_there(repo):
    repo.put(pool())
    with pytest.raises(
        InvalidError, match=r"apps/t4/app.yaml:\d+: error: nodes.names.0.: the cluster has no node 't4-1'"
    ):
        check(repo, FakeApi())


def test_a_node_that_is_out_of_reach_for_now_still_counts_as_a_place_for_pods_without_gpus(repo):
    def with_a_cpu_node_tainted(key):
        cpu = {"kind": "Node", "metadata": {"name": "cpu"}, "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}
        return FakeApi({"kind": "Node", "metadata": {"name": "t4-1"}}, cpu)

    repo.put(pool())
    check(repo, with_a_cpu_node_tainted("node.kubernetes.io/unreachable"))
    with pytest.raises(InvalidError, match="no node is left"):
        check(repo, with_a_cpu_node_tainted("node-role.kubernetes.io/control-plane"))


def test_pools_are_held_against_the_live_nodes(repo):
    api = FakeApi({"kind": "Node", "metadata": {"name": "t4-1", "labels": {"rack": "7"}}})
    repo.put(pool())
    with pytest.raises(InvalidError, match="no node is left for pods that need no GPU"):
        check(repo, api)
    repo.put(pool(taints=[]))
    check(repo, api)
    repo.put(pool("rack", nodes={"selector": {"rack": "7"}, "count": 1}))
    with pytest.raises(InvalidError, match="node t4-1 is also in pool rack"):
        check(repo, api)
    repo.put(pool("rack", 1, nodes={"karpenter": {"max": 1, "cluster": "c"}}))
    repo.set_stack(cluster={"context": "c"}, registry={"url": "a.io"})
    with pytest.raises(InvalidError, match="has no Karpenter"):
        check(repo, api)


def test_naming_the_default_class_that_a_volume_has_would_replace_it(repo):
    repo.put(volume(shared=False))
    state = state_of(api := deployed(repo))
    api.objects["PersistentVolumeClaim", "mlyard-local", "data"]["spec"]["storageClassName"] = "standard"
    check(repo, api, state=state)
    repo.put(volume(shared=False, storageClass="standard"))
    with pytest.raises(RefusedError, match="its storage class changes"):
        check(repo, api, state=state)


STOPS = {
    "superseded": lambda repo: repo.put(job(args=["x"], protect=True)),
    "superseded and unprotected at once": lambda repo: repo.put(job(args=["x"])),
    "removed": lambda repo: repo.remove("train"),
}


@pytest.mark.parametrize("stop", STOPS.values(), ids=STOPS)
def test_a_protected_job_is_not_stopped_until_it_has_ended(repo, stop):
    repo.put(job(protect=True))
    Cluster(api := deployed(repo)).settle()
    repo.put(job(version="2"))
    check(repo, api)
    stop(repo)
    with pytest.raises(RefusedError, match="job train is protected"):
        check(repo, api)
    with pytest.raises(RefusedError, match="job train is protected"):
        guards.check_destroy(api, repo.resolve())
    api.patch(api.list("Run")[0], {"status": {"phase": "Failed"}}, "status")
    check(repo, api)


@pytest.mark.parametrize("has_ended", [False, True])
def test_gits_version_of_a_protected_job_can_be_put_back_over_an_edit_by_hand(repo, has_ended):
    repo.put(job(protect=True))
    played = Cluster(api := deployed(repo))
    state = state_of(api)
    played.settle()
    if has_ended:
        played.end()
    played.api.patch(api.list("Submission")[0], {"spec": {"runId": "b" * 10}})
    played.settle()
    stack = repo.resolve()
    guards.check(api, stack, render.objects(stack), state)
    repo.put(job(args=["x"], protect=True))
    with pytest.raises(RefusedError, match="job train is protected"):
        guards.check(api, repo.resolve(), render.objects(repo.resolve()), state)


def install(api, name, group, plural, version, namespace):
    versions = [{"name": version, "served": True}]
    api.create(
        {"kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.{group}"}, "spec": {"versions": versions}}
    )
    webhooks = [{"clientConfig": {"service": {"namespace": namespace}}}]
    api.create(
        {"kind": "ValidatingWebhookConfiguration", "metadata": {"name": f"{name}-validating"}, "webhooks": webhooks}
    )


def test_a_clusters_own_add_on_is_not_installed_twice_and_is_used_if_the_stack_says_so(repo):
    api = FakeApi()
    install(api, "jobset", "jobset.x-k8s.io", "jobsets", "v1alpha2", "jobset-system")
    with pytest.raises(RefusedError, match=r"already has jobset, in the namespace jobset-system.*existing: \[jobset\]"):
        check(repo, api)
    repo.set_stack(cluster={"existing": ["jobset"]})
    check(repo, api)
    assert [each.name for each in addons.releases(repo.resolve())] == ["kueue"]


def test_an_add_on_that_is_said_to_exist_must_serve_the_version_that_mlyard_writes(repo):
    api = FakeApi()
    repo.set_stack(cluster={"existing": ["kueue"]})
    for _ in range(2):
        with pytest.raises(RefusedError, match=r"no kueue that serves kueue\.x-k8s\.io/v1beta2"):
            check(repo, api)
        api = FakeApi()
        install(api, "kueue", "kueue.x-k8s.io", "workloads", "v1beta1", "kueue-system")


def test_what_an_interrupted_update_left_of_an_add_on_is_not_taken_for_the_clusters_own(repo):
    install(api := FakeApi(), "jobset", "jobset.x-k8s.io", "jobsets", "v1alpha2", "mlyard-system")
    check(repo, api)


def test_an_include_that_leaves_out_everything_is_refused_but_the_last_spec_may_go(repo):
    repo.put(app())
    api = deployed(repo)
    repo.set_stack(include=["!*"])
    with pytest.raises(RefusedError, match="leaves out every spec"):
        check(repo, api)
    repo.set_stack(include=None)
    repo.remove("web")
    check(repo, api)


def test_a_context_that_leads_to_another_cluster_is_refused(repo):
    state = state_of(api := deployed(repo))
    check(repo, api, state=state)
    api.objects["Namespace", None, "mlyard-local"]["metadata"]["uid"] = "another"
    for other in (api, FakeApi()):
        with pytest.raises(RefusedError, match="a different cluster"):
            check(repo, other, state=state)
        with pytest.raises(RefusedError, match="a different cluster"):
            guards.check_destroy(other, repo.resolve(), state)


@pytest.fixture
def refusals(repo):
    """Deploy a commit to the stack `shared`, and return a function that says why the tree could not follow it."""
    repo.put(app())
    repo.set_stack("shared", cluster={"sandbox": True})
    repo.commit(GIT_COMMITTER_DATE="2020-01-01T00:00:00")
    repo.commit(GIT_COMMITTER_DATE="2020-01-03T00:00:00")
    api = deployed(repo, "shared")
    commits.note(api, repo.resolve("shared"), commits.describe(repo.resolve("shared")))
    return lambda stack="shared": " ".join(commits.refusals(api, repo.resolve(stack)))


@pytest.mark.parametrize("path", ["apps/train/train.py", "apps/train/new.py"])
def test_a_dirty_tree_is_refused_on_any_stack_but_local(repo, refusals, path, monkeypatch):
    repo.write(path, "# edited")
    assert f"dirty: {path}" in refusals()
    assert not refusals("local")
    monkeypatch.setenv("MLYARD_ALLOW", "dirty")
    assert not refusals()


def test_what_pulumi_and_ci_leave_in_the_tree_is_not_dirt(repo, refusals):
    file = repo.root / "stacks/Pulumi.shared.yaml"
    file.write_text(file.read_text() + "encryptionsalt: v1:x\n")
    repo.write("credentials.json", "{}")
    assert not refusals()
    repo.set_stack("shared", include=["web"])
    assert "dirty: stacks/Pulumi.shared.yaml" in refusals()


def test_an_older_commit_is_refused_whether_or_not_the_clone_knows_the_deployed_one(repo, refusals):
    repo.commit(GIT_COMMITTER_DATE="2019-01-01T00:00:00")
    assert not refusals()
    repo.git("reset", "--hard", "HEAD~2")
    assert "older than the deployed" in refusals()
    shutil.rmtree(repo.root / ".git")
    assert "only committed work" in refusals()
    repo.commit(GIT_COMMITTER_DATE="2020-01-02T00:00:00")
    assert "older than the deployed" in refusals()
    repo.commit(GIT_COMMITTER_DATE="2020-01-04T00:00:00")
    assert not refusals()
