"""The core knows a kind only through `Kind` and the list."""

import ast
import json
import re
import subprocess
import sys

import pytest

from mlyard import render
from mlyard.cluster.workloads import status
from mlyard.kinds.index import KINDS
from support import CHECKOUT, added_kind, mocked
from support.fake_api import FakeApi
from support.file_server import FileServerKind
from support.files import document, volume

PACKAGE = CHECKOUT / "components/mlyard"


def file_server(**fields):
    return document("FileServer", "share", **{"volume": "data"} | fields)


def test_a_kind_in_one_short_file_passes_through_validate_render_and_diff(repo, mlyard, tmp_path, monkeypatch):
    assert len(added_kind.SOURCE.read_text().splitlines()) < 100
    repo.put(volume(), file_server())
    assert "'FileServer' is not a kind" in mlyard("validate", cwd=repo.root, code=1).stdout
    monkeypatch.setenv("PYTHONPATH", added_kind.package_in(tmp_path / "site"))
    assert mlyard("validate", cwd=repo.root).stdout == "No problems.\n"
    objects = json.loads(mlyard("render", "share", "--format=json", cwd=repo.root).stdout)
    assert [obj["kind"] for obj in objects] == ["Deployment", "Service"]
    assert "FileServer" in mlyard("schema", cwd=repo.root).stdout

    repo.commit()
    repo.put(file_server(port=9000))
    assert re.search(r"restarts +FileServer share +port 8080 → 9000", mlyard("diff", cwd=repo.root).stdout)
    repo.put(file_server(port=80))
    assert "app.yaml:5: error: port: only root" in mlyard("validate", cwd=repo.root, code=1).stdout
    repo.put(file_server(volume="date"))
    assert "did you mean 'data'?" in mlyard("validate", cwd=repo.root, code=1).stdout


def test_a_kind_in_one_short_file_has_a_component_and_a_row(repo, monkeypatch):
    monkeypatch.setitem(KINDS, "FileServer", FileServerKind())
    repo.put(volume(), file_server())
    repo.set_stack(cluster={"context": "c", "singleNode": True}, images={"builder": "none"})
    requests, _ = mocked.preview(stack := repo.resolve())
    deployment = requests["kubernetes:apps/v1:Deployment mlyard-local/share-files"]
    assert deployment.parent.endswith("mlyard:index:FileServer::share")
    assert any(urn.endswith("::mlyard-local/data") for urn in deployment.dependencies)
    [row] = status.rows(FakeApi(*render.spec_objects(stack, "share")), stack)
    assert (row.name, row.kind, row.state, row.detail) == ("share", "FileServer", "Starting", "files 0/1")


def kinds_tested_in(source):
    """Return the kinds that the source compares with, selects by, or passes to `isinstance` and its like."""
    tests = []
    for node in ast.walk(ast.parse(source)):
        is_a_class_test = isinstance(node, ast.Call) and re.search(
            r"isinstance|issubclass|\.of$", ast.unparse(node.func)
        )
        if isinstance(node, ast.Compare | ast.match_case) or is_a_class_test:
            tests.append(node)
        elif isinstance(node, ast.Dict):
            tests += [
                value for key, value in zip(node.keys, node.values, strict=True) if key and "KIND" in ast.unparse(key)
            ]
    words = (getattr(part, name, None) for node in tests for part in ast.walk(node) for name in ("value", "id", "attr"))
    return {word for word in words if isinstance(word, str)} & KINDS.keys()


@pytest.mark.parametrize(
    "line", ['row.kind == "App"', "isinstance(each, spec.App)", "stack.of(App)", '{resources.KIND: "App"}']
)
def test_the_search_for_tests_of_a_kind_finds_each_form(line):
    assert kinds_tested_in(line) == {"App"}


def test_nothing_outside_kinds_and_formats_tests_which_kind_a_spec_is():
    core = [file for file in PACKAGE.rglob("*") if not {"kinds", "formats"} & set(file.relative_to(PACKAGE).parts)]
    found = {file.name: kinds_tested_in(file.read_text()) for file in core if file.suffix == ".py"}
    quoted = rf"""kind.*['"]({"|".join(KINDS)})['"]"""
    found |= {file.name: re.findall(quoted, file.read_text()) for file in core if file.suffix == ".html"}
    assert {name: kinds for name, kinds in found.items() if kinds} == {}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_has_its_model_its_component_and_its_template_in_its_folder(name):
    kind = KINDS[name]
    folder = type(kind).__module__.removesuffix(".kind")
    assert (kind.model.__module__, kind.component) == (f"{folder}.spec", f"{folder}.component:{name}")
    assert any(kind.template.rglob("*.yaml"))


@pytest.mark.parametrize("command", ["validate", "render", "diff", "schema"])
def test_offline_commands_import_neither_pulumi_nor_the_kubernetes_client(repo, command):
    repo.put(volume())
    repo.commit()
    words = [sys.executable, "-X", "importtime", "-m", "mlyard", command]
    imported = subprocess.run(words, cwd=repo.root, capture_output=True, text=True, check=True).stderr
    assert "mlyard.kinds.volume" in imported
    assert re.findall(r"\| +(pulumi\w*|kubernetes)$", imported, re.MULTILINE) == []


def test_a_generator_loads_only_the_models():
    script = "import sys, mlyard.spec; print(*sys.modules); print(*mlyard.spec.KINDS)"
    modules, kinds = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert not {"mlyard.pods", "mlyard.content", "yaml"} & set(modules.split())
    assert kinds.split() == list(KINDS)
