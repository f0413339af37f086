import pytest

from mlyard import render
from mlyard.errors import RefusedError
from mlyard.infra import guards
from mlyard.repo import InvalidError
from support.fake_api import FakeApi
from support.files import app, document, job, pool, volume


def deployed(repo):
    return FakeApi(*render.objects(repo.resolve()))


def check(repo, api, stack="local"):
    resolved = repo.resolve(stack)
    return guards.check(api, resolved, render.objects(resolved))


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
    with pytest.raises(InvalidError, match=r"apps/t4/app.yaml:\d+: error: nodes.names: the cluster has no node 't4-1'"):
        check(repo, FakeApi())
    check(repo, FakeApi({"kind": "Node", "metadata": {"name": "t4-1"}}))
