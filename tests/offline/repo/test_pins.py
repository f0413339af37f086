import shutil

import pytest

from mlyard.pods import images
from support.files import app, job, volume

DIGEST = "sha256:" + "a" * 64


@pytest.fixture
def repo(repo):
    repo.write("images/tf/Dockerfile", "FROM python:3.11\n")
    repo.put(volume(), job(image={"build": "../../images/tf"}, volumes={"/d": "data"}), app())
    repo.commit()
    repo.git("tag", "v1")
    return repo


def image_of(repo, name):
    stack = repo.resolve()
    return images.of_role(stack, stack.specs[name], stack.specs[name].spec.roles[0])


def test_a_pinned_spec_takes_its_program_and_context_from_the_pin_even_once_they_are_gone(repo):
    run_id, image = repo.resolve().specs["train"].run_id, image_of(repo, "train")
    repo.set_stack(pins={"train": "v1"}, include=["apps/train", "data"])
    repo.commit()
    repo.write("apps/train/train.py", "print('newer')")
    repo.write("images/tf/Dockerfile", "FROM python:3.12\n")
    repo.put(job(args=["newer"]))
    assert repo.effects() == {}
    shutil.rmtree(repo.root / "apps/train")
    assert (repo.resolve().specs["train"].run_id, image_of(repo, "train")) == (run_id, image)


def test_overrides_and_references_come_from_the_present(repo):
    repo.set_stack(pins={"train": {"ref": "v1"}}, overrides={"train": {"workers": {"replicas": 3}}})
    assert repo.resolve().specs["train"].spec.workers.replicas == 3
    repo.remove("data")
    assert (
        f"{repo.git('rev-parse', 'v1')[:10]}:apps/train/app.yaml:8: error: volumes./d: there is no Volume"
        in repo.errors()[0]
    )


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"train": "main"}, "is a branch, which moves"),
        ({"train": "v2"}, "no tag, branch or commit 'v2'"),
        ({"train": "--all"}, "not a Git tag or commit"),
        ({"trian": "v1"}, "did you mean 'train'?"),
        ({"train": {"ref": "v1", "images": {"worker": f"tf:1@{DIGEST}"}}}, "did you mean 'workers'?"),
        ({"train": {"ref": "v1", "images": {"workers": f"tf:1@{DIGEST}"}}}, "build arguments and platform"),
        ({"web": {"ref": "v1", "images": {"server": "python:3"}}}, "a reference with a digest"),
    ],
)
def test_a_bad_pin_is_named_in_the_stack_file(repo, pins, message):
    repo.set_stack(pins=pins)
    assert [each for each in repo.errors() if each.startswith("stacks/Pulumi.local.yaml:") and message in each]


def test_promoted_images_are_pulled_by_digest_and_never_built(repo):
    built, public = image_of(repo, "train").rpartition("/")[2], image_of(repo, "web")
    pins = {
        "train": {"ref": "v1", "promotedFrom": "staging", "images": {"workers": f"{built}@{DIGEST}"}},
        "web": {"ref": "v1", "images": {"server": f"{public}@{DIGEST}"}},
    }
    repo.set_stack(pins=pins, images={"replace": {public: "a.io/python:3"}})
    assert (image_of(repo, "train"), image_of(repo, "web")) == (
        f"localhost:30500/tf@{DIGEST}",
        f"a.io/python:3@{DIGEST}",
    )
    assert repo.effects() == {"train": "updates", "web": "restarts"}
    assert (repo.diff().builds, repo.diff().copies) == ([], [f"tf@{DIGEST}"])
