"""The components under Pulumi's mocks, for what no engine here can show and for what must never change."""

import inspect
from pathlib import Path

import pulumi_docker
import pytest

from support import mocked
from support.files import app, job, pool, volume

SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d"


@pytest.fixture
def preview(repo, monkeypatch):
    """Return a function that runs the program, and gives each registration by its URN."""
    monkeypatch.chdir(repo.root)
    repo.write("apps/web/docker/Dockerfile", "FROM python:3.11\n")
    repo.put(
        pool(),
        volume(),
        job(volumes={"/d": "data"}),
        app(image={"build": "docker", "args": {"A": 1}}, ports={"http": 80}),
    )
    repo.set_stack(
        cluster={"context": "c", "sharedStorageClass": "nfs"},
        registry={"url": "a.io/ml", "username": "me", "password": {"secret": "push"}},
        images={"controller": "a.io/controller:1"},
        secrets={"push": {"secure": "v1:x"}},
    )
    return lambda: mocked.preview(repo.resolve(), {"push": "hunter2"})


def of_type(requests, token):
    return [request for request in requests.values() if request.type == token]


def test_released_resource_names_never_change(preview):
    """Pulumi deletes what it no longer finds under the same type, name and parents. A change needs an alias."""
    requests, _ = preview()
    names = sorted(f"{request.parent.split('::')[2].rpartition(':')[2]} > {name}" for name, request in requests.items())
    assert names == Path(__file__).with_name("resource_names.txt").read_text().splitlines()


def test_the_default_builder_is_given_only_inputs_that_its_sdk_knows(preview, repo):
    requests, _ = preview()
    [image] = of_type(requests, "docker:index/image:Image")
    inputs, build = image.object, image.object["build"]
    known = {name.replace("_", "") for name in inspect.signature(pulumi_docker.DockerBuildArgs).parameters}
    assert {key.lower() for key in build.keys()} <= known  # noqa: SIM118
    assert (
        inputs["imageName"]
        == repo.rendered("Deployment", "web-server")["spec"]["template"]["spec"]["containers"][0]["image"]
    )
    assert (build["platform"], dict(build["args"].items())) == ("linux/amd64", {"A": "1"})
    assert not build["context"].startswith("/")
    assert (repo.root / build["dockerfile"]).read_text() == "FROM python:3.11\n"
    assert SECRET_SIGNATURE in inputs["registry"]["password"]
    [server] = [each for each in of_type(requests, "kubernetes:apps/v1:Deployment") if "web" in each.name]
    assert any("docker:index/image:Image" in urn for urn in server.dependencies)


def test_the_builder_none_builds_nothing(preview, repo):
    repo.set_stack(images={"builder": "none"})
    assert not of_type(preview()[0], "docker:index/image:Image")


def test_what_holds_data_is_protected_and_secrets_are_marked(preview):
    requests, _ = preview()
    assert {request.name for request in requests.values() if request.protect} == {
        "mlyard-local",
        "mlyard-local/data",
        *("runs.mlyard.dev", "experiments.mlyard.dev", "trials.mlyard.dev"),
    }
    assert all(SECRET_SIGNATURE in each.object["data"] for each in of_type(requests, "kubernetes:core/v1:Secret"))


def test_a_job_comes_after_all_that_it_needs(preview):
    [submission] = of_type(preview()[0], "kubernetes:mlyard.dev/v1:Submission")
    needed = {"submissions.mlyard.dev", "mlyard-system/mlyard-controller", "jobset", "mlyard-local/data"}
    assert needed <= {urn.rpartition("::")[2] for urn in submission.dependencies}


def test_the_provider_is_pinned_to_its_context_and_never_replaced_by_a_kubeconfig_edit(preview):
    [provider] = of_type(preview()[0], "pulumi:providers:kubernetes")
    assert (provider.object["context"], provider.object["clusterIdentifier"]) == ("c", "demo/local")
    assert "kubeconfig" not in provider.object


def test_components_have_useful_outputs(preview):
    made = preview()[1].components
    assert made["web"].addresses == {"server": {"http": "web-server.mlyard-local.svc:80"}}
    assert (made["t4"].gpus, made["data"].claim_name) == (2, "data")
    assert made["train"].run_name == f"train-{made['train'].run_id}"
