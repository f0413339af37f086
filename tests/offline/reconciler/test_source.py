"""What `mlyard:source` accepts, and what it renders."""

import json
import shutil
import subprocess
import sys

import pytest

import mlyard
from mlyard import render
from mlyard.api import resources
from mlyard.pods import images
from mlyard.reconciler.assignment import Assignment
from support import mocked
from support.files import app

URL, NAME = "https://git.example.com/team/platform.git", "mlyard-reconciler-mlyard-prod"
HELD = {"git-token": {"secure": "v1:abc"}}


def following(repo, source=None, **settings):
    source = {"git": URL, "token": {"secret": "git-token"}} | (source or {})
    repo.set_stack("prod", **{"cluster": {"context": "rack"}, "secrets": HELD, "source": source} | settings)
    return repo


def containers(repo):
    pod = repo.rendered("Deployment", NAME, "prod")["spec"]["template"]["spec"]
    return pod, {each["name"]: each for each in pod["containers"]}


@pytest.mark.parametrize(
    ("source", "settings", "said"),
    [
        ({"git": "https://me:Hunter2x@example.com/a.git"}, {}, "source.git: has a login in it"),
        ({"git": "--upload-pack=Hunter2x"}, {}, "source.git: is not a Git URL"),
        ({"git": "git@example.com:a/b.git"}, {}, "an SSH URL needs"),
        ({"git": "."}, {}, "only the sandbox"),
        ({"branch": "a..b"}, {}, "is not the name of a branch"),
        ({"branch": "main."}, {}, "is not the name of a branch"),
        ({"path": "../other"}, {}, "outside the repository"),
        ({"interval": "0s"}, {}, "must be longer than 0"),
        ({"token": "Hunter2x"}, {}, "source.token"),
        ({"signedBy": ["-----BEGIN OPENSSH PRIVATE KEY-----\nHunter2x"]}, {}, "is not a public key"),
        ({"certificate": "Hunter2x"}, {}, "must hold only certificates"),
        ({"state": "file:///state"}, {}, "no pod can reach"),
        ({"api": "https://example.com/api/v1"}, {}, "`api` needs `host`"),
        ({}, {"secrets": {"git-token": {"existing": "theirs"}}}, "needs a secret that Pulumi holds"),
        ({}, {"images": {"builder": "pulumi"}, "registry": {"url": "example.com/a"}}, "needs a Docker engine"),
    ],
)
def test_a_fault_is_named_with_its_line_and_without_a_secret(repo, source, settings, said):
    [error] = following(repo, source, **settings).errors()
    assert (error.startswith("stacks/Pulumi.prod.yaml:"), said in error, "Hunter2x" in error) == (True, True, False), (
        error
    )


def test_a_stack_without_a_source_renders_no_reconciler_and_nor_does_one_that_is_followed_from_elsewhere(repo):
    following(repo, {"inCluster": False})
    assert "reconciler" not in json.dumps([render.objects(repo.resolve(each)) for each in ("local", "prod")])


def test_its_secrets_stay_out_of_the_stacks_namespace_and_no_spec_may_use_them(repo):
    objects = render.objects(following(repo).resolve("prod"))
    assert "git-token" not in [each["metadata"]["name"] for each in objects]
    own = [each for each in objects if resources.labels_of(each)[resources.NAME] == resources.RECONCILER]
    assert {each["metadata"].get("namespace") for each in own} == {resources.SYSTEM_NAMESPACE, None}
    repo.put(app(env={"TOKEN": {"secret": "git-token"}}))
    assert any("is for mlyard:source alone" in each for each in repo.errors())


def test_the_workshop_gets_no_login_and_cannot_write_to_the_clone(repo):
    pod, by_name = containers(following(repo))
    workshop = by_name["workshop"]
    kinds = {each["name"]: each.keys() - {"name"} for each in pod["volumes"]}
    assert pod["automountServiceAccountToken"] is False
    assert not workshop.keys() & {"env", "envFrom"}
    assert all(kinds[each["name"]] == {"emptyDir"} for each in workshop["volumeMounts"])
    assert {"name": "shown", "mountPath": "/shown", "readOnly": True} in workshop["volumeMounts"]


def test_the_pod_reads_back_its_settings_and_is_replaced_only_when_they_change(repo):
    pod, by_name = containers(following(repo, {"interval": "90s"}, ci={"state": "s3://state?region=eu-west-1"}))
    variables = {each["name"]: each["value"] for each in by_name["main"]["env"]}
    assert Assignment.model_validate_json(variables["MLYARD_ASSIGNMENT"]).source == repo.resolve("prod").settings.source
    assert variables["PULUMI_BACKEND_URL"] == "s3://state?region=eu-west-1"
    repo.put(app())
    assert containers(repo)[0] == pod
    repo.commit()
    repo.set_stack("prod", secrets={"git-token": {"secure": "v1:new"}})
    assert repo.effects(stack="prod") == {resources.RECONCILER: "restarts"}


def test_with_the_longest_namespace_a_pods_name_is_still_its_host_name(repo):
    following(repo, cluster={"context": "rack", "namespace": "a" * 63})
    [name] = [each["metadata"]["name"] for each in render.reconciler.objects(repo.resolve("prod"))[-1:]]
    assert len(f"{name}-0123456789-abcde") <= 63


def test_pulumi_gives_it_the_token_and_the_passphrase_as_secrets(repo, monkeypatch):
    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "open")
    requests, _ = mocked.preview(following(repo).resolve("prod"), {"git-token": "token"})
    data = requests[f"kubernetes:core/v1:Secret mlyard-system/{NAME}"].object["data"]
    assert dict(data["value"]) == {"MLYARD_GIT_TOKEN": "dG9rZW4=", "PULUMI_CONFIG_PASSPHRASE": "b3Blbg=="}


def test_the_copy_of_mlyard_in_its_image_arrives_at_the_same_image(tmp_path):
    """Otherwise each reconciler would replace itself."""
    context = images.reconciler_context()
    for name, source in context.files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, tmp_path / name)
    script = (
        "import mlyard.reconciler.steps, mlyard.pods.images as it; print(it.__file__, it.reconciler_context().digest)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not said[0].startswith(mlyard.__path__[0])
    assert said[1] == context.digest
