"""After many random changes, a partial update leaves a full one nothing to do."""

import random
import shutil

import pytest

from support import guest_stack
from support.files import app, pool, volume
from support.partial_updates import Deployer, Shuffler, check_random_changes
from support.programs import file_server
from support.yard import eventually, temporary_yard


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_on_an_api_server(seed):
    with guest_stack.on_an_api_server() as yard:
        check_random_changes(Deployer(yard), Shuffler(yard, random.Random(seed), with_experiments=True), rounds=20)


@pytest.fixture(scope="module")
def on_a_sandbox():
    with temporary_yard() as yard:
        yard.mlyard("init")
        yard.put(pool(), volume(), app("on-gpus", replicas=0, gpus=1))
        yield Deployer(yard)


def test_with_the_platform_a_pool_and_real_builds(on_a_sandbox):
    check_random_changes(on_a_sandbox, Shuffler(on_a_sandbox.yard, random.Random(5)), rounds=10)


def test_editing_a_pool_deletes_no_app(on_a_sandbox):
    def servers():
        return {each["metadata"]["uid"] for each in on_a_sandbox.yard.get("deployments")}

    before = servers()
    on_a_sandbox.yard.put(pool(team="platform"))
    assert (on_a_sandbox.up(), servers()) == ("full", before)


def test_an_image_that_the_registry_has_lost_is_built_again_once_a_pod_needs_it(on_a_sandbox):
    yard = on_a_sandbox.yard
    yard.write("apps/lost/docker/Dockerfile", "FROM python:3.11-slim-bookworm\nLABEL lost=yes\n")
    patch = {
        "spec": {"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "imagePullPolicy": "Always"}]}
    }
    yard.put(file_server("lost", image={"build": "docker"}, podPatch=patch))
    assert on_a_sandbox.up() == "partial"
    shutil.rmtree(yard.volume_folder("mlyard-registry") / "docker/registry/v2/repositories/lost")
    yard.kubectl("delete", "pods", "--selector=mlyard.dev/name=lost")
    eventually(lambda: "bad image" in yard.status("lost")["detail"])
    # `up` may give up on the server before the kubelet's next try.
    assert "Image lost: built and pushed" in yard.mlyard("up", code=None).stderr
    eventually(lambda: yard.status("lost")["state"] == "Ready")
