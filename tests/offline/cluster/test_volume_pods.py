"""The pod through which `ls` and `cp` reach a volume, on clusters that the sandbox is not."""

import time

import pytest

from mlyard.cluster.api import ApiError
from mlyard.cluster.files import volume_pods
from mlyard.cluster.files.run_folders import Folder
from mlyard.errors import MlyardError
from mlyard.infra.images import mirror
from support.fake_api import FakeApi
from support.files import volume

DATA = {"persistentVolumeClaim": {"claimName": "data"}}


class Namespace(FakeApi):
    """Admits the users that it is told to, and gives each Job a pod at once."""

    def __init__(self, mode="ReadWriteMany", admits=lambda user: True, status=None):
        super().__init__()
        self.admits, self.status = admits, status or {"phase": "Running"}
        self.add("PersistentVolumeClaim", "data", spec={"accessModes": [mode]})

    def add(self, kind, name, labels=None, **body):
        metadata = {"name": name, "namespace": "mlyard-local", "labels": labels or {}}
        return super().create({"kind": kind, "metadata": metadata, **body})

    def add_holder(self, name, phase):
        self.add("Pod", name, spec={"nodeName": f"node-of-{name}", "volumes": [DATA]}, status={"phase": phase})

    def create(self, obj, **options):
        if obj["kind"] == "SelfSubjectAccessReview":
            return {"status": {"allowed": True}}
        if obj["kind"] == "Job":
            labels = {"batch.kubernetes.io/job-name": "files"}
            self.add("Pod", "files", labels, spec=obj["spec"]["template"]["spec"], status=self.status)
            return self.add("Job", "files", spec=obj["spec"])
        if not self.admits(obj["spec"]["containers"][0]["securityContext"]["runAsUser"]):
            raise ApiError(403, "violates PodSecurity")
        return obj


def pod_on(api, repo, **folder):
    with volume_pods.mounted(api, repo.resolve(), Folder(DATA, **folder), writable=False) as pod:
        return pod["spec"]


def test_the_image_comes_from_the_mirror_with_its_pull_secret_and_a_reader_cannot_write(repo):
    repo.put(volume())
    repo.set_stack(images={"mirror": "localhost:30500/mirror"})
    pod = pod_on(Namespace(), repo)
    [container] = pod["containers"]
    assert container["image"] == mirror.wanted(repo.resolve())["python:3.11-slim-bookworm"]
    assert (pod["imagePullSecrets"], container["volumeMounts"][0]["readOnly"]) == ([{"name": "mlyard-pull"}], True)


@pytest.mark.parametrize(("jobs_user", "may_be_root", "user"), [(None, True, 0), (None, False, 65532), (7, True, 7)])
def test_it_runs_as_the_jobs_user_or_else_as_the_most_that_the_namespace_admits(repo, jobs_user, may_be_root, user):
    pod = pod_on(Namespace(admits=lambda user: may_be_root or user != 0), repo, user=jobs_user)
    assert pod["containers"][0]["securityContext"]["runAsUser"] == user


def test_a_namespace_that_admits_no_pod_is_quoted(repo):
    with pytest.raises(MlyardError, match=r"refuses the pod .*: violates PodSecurity"):
        pod_on(Namespace(admits=lambda user: False), repo)


@pytest.mark.parametrize(("mode", "node"), [("ReadWriteOnce", "node-of-live"), ("ReadWriteMany", None)])
def test_it_joins_the_pod_that_holds_a_volume_of_one_node(repo, mode, node):
    api = Namespace(mode)
    api.add_holder("ended", "Succeeded")
    api.add_holder("live", "Running")
    assert pod_on(api, repo).get("nodeName") == node


def test_the_holder_of_a_volume_of_one_pod_is_named(repo):
    api = Namespace("ReadWriteOncePod")
    api.add_holder("live", "Running")
    with pytest.raises(MlyardError, match="and live does"):
        pod_on(api, repo)


def test_a_pod_that_cannot_run_is_explained_and_removed(repo):
    api = Namespace(status={"phase": "Failed", "reason": "OutOfcpu", "message": "the node is full"})
    with pytest.raises(MlyardError, match="OutOfcpu: the node is full"):
        pod_on(api, repo)
    assert api.list("Job") == []


def test_the_deadline_is_put_off_for_as_long_as_the_pod_is_needed(repo, monkeypatch):
    monkeypatch.setattr(volume_pods, "_RENEW_SECONDS", 0.01)
    with volume_pods.mounted(api := Namespace(), repo.resolve(), Folder(DATA), writable=True):
        time.sleep(0.3)
        assert api.list("Job")[0]["spec"]["activeDeadlineSeconds"] > volume_pods._LEASE_SECONDS
