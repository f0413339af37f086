"""Today's code against what each release stored. A failure here would rerun a user's job, or lose their data."""

import json

import jsonschema
import pytest

from mlyard import render
from mlyard.api import resources
from mlyard.cluster.workloads import results
from mlyard.impact import effects, summaries
from mlyard.repo import Repository
from support import CHECKOUT, mocked
from support.fake_api import FakeApi


@pytest.fixture(params=sorted(CHECKOUT.glob("tests/releases/*.*.*")), ids=lambda folder: folder.name)
def release(request):
    stored = {file.stem: json.loads(file.read_text()) for file in request.param.glob("*.json")}
    return stored | {"stack": Repository(request.param / "repo").resolve("local")}


def test_no_job_reruns_and_no_volume_is_replaced(release):
    stack = release["stack"]
    assert {name: each.run_id for name, each in stack.specs.items() if each.run_id} == release["run-ids"]
    now = {resources.key_of(obj): obj for obj in render.objects(stack)}
    pairs = [(old, now.get(resources.key_of(old))) for old in release["objects"]]
    assert {str(effects.of_object(*pair).effect) for pair in pairs if pair[0] != pair[1]} <= {"updates", "restarts"}


def test_pulumi_finds_every_resource_under_its_name(release, tmp_path, monkeypatch):
    (tmp_path / "images").write_text('{"replace": {}}')
    monkeypatch.setenv("MLYARD_SANDBOX_IMAGES", str(tmp_path / "images"))
    requests, _ = mocked.preview(release["stack"])
    assert {urn for urn in release["urns"] if ":Stack::" not in urn and "::default" not in urn} <= mocked.urns(requests)


def test_stored_objects_still_fit_their_definitions(release):
    definitions = [obj["spec"] for obj in render.objects(release["stack"]) if obj["kind"] == "CustomResourceDefinition"]
    schemas = {each["names"]["kind"]: each["versions"][0]["schema"]["openAPIV3Schema"] for each in definitions}
    for obj in release["live"]:
        jsonschema.validate(obj, schema := schemas[obj["kind"]])
        # The API server drops a field that the definition lacks.
        assert [
            key
            for part in ("spec", "status")
            for key in obj.get(part, ())
            if key not in schema["properties"][part]["properties"]
        ] == []


def test_results_read_whole(release):
    api, stack = FakeApi(*release["live"]), release["stack"]
    assert release["results"].items() <= results.read(api, stack, "tune").items()


def test_a_setting_that_a_release_lacked_is_not_given_as_the_cause_of_the_upgrades_changes(release):
    assert "mlyard:cluster.egress" not in summaries.of_settings(release["stack"])["fields"]
