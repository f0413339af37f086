"""A commit decides everything: every clone of it gives the same run IDs, references, objects and shipped bytes."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
from hypothesis import strategies as st

from mlyard import render
from mlyard.infra.engine import former_ids
from mlyard.infra.images import code_images, staging
from mlyard.model.settings import Images
from mlyard.repo import Repository
from mlyard.repo.editing import edits
from mlyard.repo.scaffolding import workflows
from support.fake_api import FakeApi
from support.files import Files, app, job, volume

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'7' * 64}\nsize 204800\n"
GENERATOR = """
from mlyard import generator, spec
try:
    from elsewhere import RATE
except ImportError:
    RATE = 1
generator.add(spec.Job(name="swept", image="python:3.11", command=["echo", str(RATE)]))
"""
IGNORED = ["docker/debug.log", "lib/local.env", "apps/train/conf/a.env", "apps/ignored/app.yaml", "lib/cache/a.py"]


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    repo = Files(tmp_path_factory.mktemp("origin"))
    texts = {
        "Pulumi.yaml": "name: demo\nruntime: python\nstackConfigDir: stacks\n",
        "stacks/Pulumi.local.yaml": "config: {}\n",
        ".gitignore": "*.log\n*.env\ncache/\n/apps/ignored/\n",
        ".gitattributes": "*.bat text eol=crlf\n",
        "docker/Dockerfile": "FROM python:3.11\nCOPY . /app\n",
        "docker/start.bat": "one\ntwo\n",
        "lib/main.py": "import os\nprint(1)\n",
        "lib/requirements.txt": "numpy\nscipy\n",
        "lib/binary": "\0\r\n\n",
        "apps/train/train.py": "print(2)\n",
        "apps/train/conf/a.json": "{\n}\n",
        "apps/sweep/app.py": GENERATOR,
    }
    for path, text in texts.items():
        repo.write(path, text.encode())
    for folder in ("docker", "lib"):
        repo.write(f"{folder}/run.sh", "#!/bin/sh\necho\n").chmod(0o755)
        (repo.root / folder / "link").symlink_to("run.sh")
    image = {"python": "3.11", "requirements": "requirements.txt"}
    repo.put(
        job(files=["conf"]),
        app(image={"build": "../../docker"}),
        job("coded", "Job", code="../../lib", program="main.py", image=image),
    )
    repo.commit()
    return repo, everything_of(repo)


def everything_of(repo):
    stack = repo.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        code_images.write_layer(stack.specs["coded"].code[("workers",)], layer := Path(scratch, "layer"))
        staging.stage(stack.specs["web"].builds[("services", "server")], Images(), staged := Path(scratch, "staged"))
        context = {file.name: (file.read_bytes(), file.lstat().st_mode) for file in staged.iterdir()}
        return render.objects(stack), stack.specs["coded"].shipped_sizes(), layer.read_bytes(), context


@hypothesis.settings(max_examples=12)
@hypothesis.given(
    name=st.sampled_from(["demo", "Other Name", "docker", "é[1]"]),
    settings=st.fixed_dictionaries(
        {"autocrlf": st.sampled_from(["false", "true", "input"]), "symlinks": st.booleans(), "fileMode": st.booleans()}
    ),
    ignored=st.sets(st.sampled_from(IGNORED)),
    variables=st.fixed_dictionaries({}, optional={"PYTHONPATH": st.just(""), "GIT_DIR": st.just("/nowhere")}),
)
@hypothesis.example(
    name="x",
    settings={"autocrlf": "true", "symlinks": False, "fileMode": False},
    ignored=set(IGNORED),
    variables={"PYTHONPATH": "", "GIT_DIR": "/nowhere", "TZ": "Asia/Tokyo", "LC_ALL": "C"},
)
def test_every_clone_gives_the_same(origin, name, settings, ignored, variables):
    source, expected = origin
    with tempfile.TemporaryDirectory() as scratch:
        clone = Files(Path(scratch, name))
        source.git("clone", *(f"--config=core.{key}={value}" for key, value in settings.items()), ".", str(clone.root))
        if not settings["fileMode"]:
            clone.git("config", "--replace-all", "core.fileMode", "false")
            for file in (*clone.root.glob("docker/*"), *clone.root.glob("lib/*")):
                if not file.is_symlink():
                    file.chmod(file.stat().st_mode ^ 0o111)
        for path in ignored:
            clone.write(path, "apiVersion: mlyard/v1\nkind: Volume\nname: stray\nsize: 1Gi\n")
        assert clone.git("status", "--porcelain") == ""
        Path(scratch, "elsewhere.py").write_text("RATE = 2")
        with mock.patch.dict(os.environ, {key: value or scratch for key, value in variables.items()}):
            assert everything_of(clone) == expected
            assert clone.effects() == {}


def test_an_edit_with_crlf_has_the_id_that_it_will_have_once_committed(origin, tmp_path):
    origin[0].git("clone", "--config=core.autocrlf=true", ".", str(tmp_path / "windows"))
    clone = Files(tmp_path / "windows")
    for path in ("lib/new.txt", "docker/new.txt", "apps/train/conf/a.json"):
        clone.write(path, b"[\r\n]\r\n")
    before = everything_of(clone)
    clone.commit()
    clone.git("clone", ".", str(tmp_path / "linux"))
    assert everything_of(Files(tmp_path / "linux")) == before != origin[1]


@pytest.fixture
def shipping(repo):
    """Three specs that take apps/train/vendor: as code, in a build context and under `files`."""
    repo.write("apps/train/Dockerfile", "FROM scratch\nCOPY . /\n")
    repo.write("apps/train/vendor/a.txt", "")
    repo.put(job(files=["vendor"]), job("coded", code="../train"), app(image={"build": "../train"}))
    return repo


def test_an_lfs_pointer_is_refused_wherever_it_would_be_shipped(shipping):
    shipping.write("apps/train/vendor/weights.bin", POINTER)
    assert ["pointer for vendor/weights.bin; run `git lfs pull`" in each for each in shipping.errors()] == [True] * 3


def test_a_submodule_is_shipped_or_named_and_the_workflows_fetch_it(shipping, tmp_path):
    library = Files(tmp_path / "library")
    library.write("layers.py", "WIDTH = 64")
    library.commit()
    shipping.commit()
    shipping.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "apps/train/vendor/lib")
    shipping.write(".gitattributes", "*.bin filter=lfs\n")
    shipping.commit()
    assert "vendor/lib/layers.py" in shipping.resolve().specs["coded"].shipped_sizes()
    assert shipping.effects() == {}
    deploy = workflows.files(Repository(shipping.root))[".github/workflows/mlyard-deploy.yml"]
    assert "submodules: recursive" in deploy
    assert "lfs: true" in deploy
    shipping.git("clone", ".", str(tmp_path / "bare"))
    assert ["submodule is not checked out: vendor/lib" in each for each in Files(tmp_path / "bare").errors()] == [
        True
    ] * 3


def test_an_ignored_file_is_left_out_with_a_warning_or_refused_if_it_is_asked_for(shipping):
    shipping.write(".gitignore", "*.env\n")
    shipping.write("apps/train/vendor/key.env", "TOKEN=1")
    named = {problem.file for problem in shipping.problems() if "Git ignores vendor/key.env" in problem.message}
    assert named == {"apps/train/app.yaml", "apps/web/app.yaml"}
    assert "vendor/key.env" not in shipping.resolve().specs["train"].files
    shipping.put(job(files=["vendor/key.env"]))
    assert "Git ignores vendor/key.env, so no other clone has it" in shipping.errors()[0]


def test_without_git_the_disk_decides(shipping, monkeypatch):
    with_git = render.objects(shipping.resolve())
    monkeypatch.setenv("PATH", "")
    assert render.objects(shipping.resolve()) == with_git


def test_a_name_that_is_not_utf8_is_refused_under_files_and_shown_safely_in_code(shipping):
    shipping.write(os.fsdecode(b"apps/train/vendor/caf\xe9"), "")
    [error] = shipping.errors()
    assert "the name of vendor/caf\\xe9 is not UTF-8" in error
    shipping.remove("train")
    assert "vendor/caf\\xe9" in shipping.resolve().specs["coded"].shipped_sizes()


def test_an_edit_of_a_spec_in_its_own_context_is_foreseen(repo):
    repo.write("apps/train/Dockerfile", "FROM scratch\n")
    repo.put(job(image={"build": "."}))
    draft = edits.Draft(Repository(repo.root))
    draft.set_field("train", "priority", "5")
    foreseen = draft.checked().resolve("local").specs["train"].run_id
    draft.write()
    assert repo.resolve().specs["train"].run_id == foreseen


def test_diff_follows_a_project_that_has_moved(repo, tmp_path):
    repo.put(job(), volume(protect=False))
    top = Files(tmp_path)
    top.commit()
    moved = Files(shutil.move(repo.root, tmp_path / "platform/ml"))
    moved.remove("data")
    assert moved.effects() == {"data": "deletes-data"}


def test_specs_behind_a_link_are_named(repo):
    repo.write("models/a/app.yaml", "apiVersion: mlyard/v1\nkind: Volume\n")
    (repo.root / "apps/a").symlink_to("../models/a")
    assert [(each.file, each.severity) for each in repo.problems()] == [("apps/a", "warning")]


@pytest.mark.parametrize(
    ("source", "fields", "released"),
    [("print('training')", {"runVolume": "data"}, "4b6622491d"), ("# TODO: import plots", {}, "2d7991c0fc")],
)
def test_a_job_keeps_the_id_that_0_1_0_deployed_it_under_until_it_is_edited(repo, source, fields, released):
    def after_up(api):
        stack = former_ids.kept(api, repo.resolve())
        return FakeApi(*render.objects(stack)), stack.specs["train"].run_id

    repo.write("apps/train/train.py", source)
    repo.write("apps/train/plots.py", "")
    repo.put(volume(), job(volumes={"/data": "data"}, **fields))
    deployed = repo.rendered("Submission", "train")
    assert deployed["spec"]["runId"] != released
    deployed["spec"]["runId"] = released
    api, run_id = after_up(FakeApi(deployed))
    assert run_id == released

    repo.put(job(volumes={"/data": "data"}))
    repo.write("apps/train/plots.py", "x = 1")
    api, run_id = after_up(api)
    assert run_id == released
    repo.write("apps/train/train.py", "print('edited')")
    assert after_up(api)[1] == repo.resolve().specs["train"].run_id
