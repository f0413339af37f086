import pytest

from support.files import job, pool, volume

BASE = {"workers": {"replicas": 2, "cpu": "500m", "memory": "1Gi", "gpus": 1}, "env": {"A": "1", "B": {"secret": "s"}}}


@pytest.fixture
def run_id(repo):
    repo.put(pool(), volume(), job(**BASE))
    repo.set_stack(secrets={"s": {"secure": "v1:one"}})
    repo.write("apps/train/docker/Dockerfile", "FROM scratch\n")
    return lambda: repo.resolve().specs["train"].run_id


def test_released_ids_never_change(repo, run_id):
    """If this fails, an upgrade would rerun users' jobs. Mend the code, and never these values."""
    ids = [run_id()]
    repo.put(job("first", "Job", program=None))
    for spec in (
        job(),
        job(image={"build": "docker", "args": {"A": 1}}, volumes={"/d": "data"}, args=["é"], rerun=2),
        job(parameterServers={"replicas": 2}, evaluator={"args": []}, after="first"),
    ):
        repo.put(spec)
        ids.append(run_id())
    assert ids == ["737d716acb", "73fc3aa0d1", "2f4e8ba599", "a695b8c551"]


@pytest.mark.parametrize(
    "edit",
    [
        {"version": "2", "description": "d", "team": "t", "retries": 9, "protect": True, "priority": 3, "cuda": "12.5"},
        {"workers": {"replicas": "2", "cpu": 0.5, "memory": "1024Mi", "gpus": 1}},
        {"env": {"B": {"secret": "s"}, "A": 1}},
        {"deadline": "3d", "schedule": "@daily"},
        {"rerun": 0, "args": [], "program": "./train.py", "files": ["train.py"]},
    ],
)
def test_the_id_ignores_what_does_not_decide_the_result(repo, run_id, edit):
    before = run_id()
    repo.put(job(**BASE | edit))
    assert run_id() == before


@pytest.mark.parametrize(
    "edit",
    [
        {"rerun": 1},
        {"args": ["--fast"]},
        {"image": "python:3.12"},
        {"workers": BASE["workers"] | {"replicas": 1}},
        {"volumes": {"/d": "data"}},
        {"podPatch": {"spec": {"hostIPC": True}}},
    ],
)
def test_the_id_follows_the_spec_and_its_overrides(repo, run_id, edit):
    before = run_id()
    repo.set_stack(overrides={"train": edit})
    assert run_id() != before


def test_the_id_ignores_pools_stack_settings_comments_and_the_files_place(repo, run_id):
    repo.put(job(**BASE, image={"build": "docker"}))
    before = run_id()
    repo.put(pool(per_node=8, nodes={"selector": {"a": "b"}, "count": 3}))
    repo.set_stack(secrets={"s": {"secure": "v1:two"}}, registry={"url": "a.io/b"}, images={"platform": "linux/arm64"})
    repo.write("apps/train/app.yaml", b"# why\n" + (repo.root / "apps/train/app.yaml").read_bytes())
    (repo.root / "apps/train").rename(repo.root / "apps/moved")
    assert run_id() == before


def test_the_id_follows_the_program_and_the_image_but_not_their_neighbours(repo, run_id):
    repo.put(job(image={"build": "docker"}))
    seen = [run_id()]
    repo.write("apps/train/other.py", "print('unrelated')")
    repo.write("apps/train/train.py", b"\xef\xbb\xbfprint('training')\r\n")
    assert run_id() == seen[0]
    for path, text in [("train.py", "import other"), ("other.py", "x = 1"), ("docker/Dockerfile", "FROM python")]:
        repo.write(f"apps/train/{path}", text)
        assert run_id() not in seen
        seen.append(run_id())


def test_a_program_ships_with_what_it_imports_and_the_files_that_it_names(repo):
    sources = {
        "train.py": "import os, a as b\nfrom nets import (  # (two)\n small,\n large)\ntype X = int\nif 1: import c",
        "a.py": "def f():\n    import lib.deep\n",
        "c.py": "import a",
        "lib/deep.py": "from ..nets import shared\nfrom ........... import nothing",
        "nets/__init__.py": "",
        "nets/small.py": "from .shared import layer",
        "nets/large.py": "",
        "nets/shared.py": "",
        "conf/x.json": "{}",
        "words/en/list.txt": "",
    }
    for path, text in (sources | {"nets/unused.py": "", "conf/x.txt": "", "words/.DS_Store": ""}).items():
        repo.write(f"apps/train/{path}", text)
    repo.put(job(files=["conf/*.json", "words"]))
    assert repo.resolve().specs["train"].files.keys() == sources.keys()


def test_a_program_too_big_to_ship_is_sent_to_the_image(repo):
    repo.write("apps/train/weights.bin", bytes(701 * 1024))
    repo.put(job(files=["weights.bin"]))
    assert "put the large ones in the image" in repo.errors()[0]


def test_a_link_cannot_ship_a_file_from_outside_the_repository(repo, tmp_path):
    (tmp_path / "private").write_text("not for the cluster")
    (repo.root / "apps/train/notes").symlink_to(tmp_path / "private")
    repo.put(job(files=["notes"]))
    assert "outside the repository" in repo.errors()[0]


def test_a_default_that_follows_from_other_fields_may_be_spelled_out(repo):
    fields = {"volumes": {"/a": "data", "/b": "other"}, "parameterServers": {}}
    repo.put(volume(), volume("other"))
    ids = []
    for more in ({}, {"runVolume": "data", "servers": "mlyard"}, {"runVolume": "other"}, {"servers": "program"}):
        repo.put(job(**fields | more))
        ids.append(repo.resolve().specs["train"].run_id)
    assert ids[0] == ids[1]
    assert len(set(ids)) == 3


@pytest.mark.parametrize(
    ("source", "shipped"),
    [
        (b"from a \\\n    import x", ["a.py"]),
        ("from données import x".encode(), ["données.py"]),
        (b"import a  # caf\xe9", ["a.py"]),
        (b"from pkg import *", ["pkg/__init__.py", "pkg/dense.py"]),
        (b"x = '#'; import a", ["a.py"]),
        (b"x = 1  # TODO: import a", []),
    ],
)
def test_imports_are_followed_however_they_are_written(repo, source, shipped):
    for path in ("a.py", "données.py", "pkg/dense.py", "pkg/unused.py"):
        repo.write(f"apps/train/{path}", "")
    repo.write("apps/train/pkg/__init__.py", "__all__ = ['dense']")
    repo.write("apps/train/train.py", source)
    repo.put(job())
    assert list(repo.resolve().specs["train"].files) == [*shipped, "train.py"]


@pytest.mark.parametrize(("entry", "folder"), [("fold[1]", "fold[1]"), (".config", ".config"), ("conf/**", "conf")])
def test_an_entry_of_files_ships_its_own_folder(repo, entry, folder):
    for each in ("fold[1]", "fold1", ".config", "conf"):
        repo.write(f"apps/train/{each}/deep/a.txt", "")
    repo.put(job(files=[entry]))
    assert list(repo.resolve().specs["train"].files) == [f"{folder}/deep/a.txt", "train.py"]


@pytest.mark.parametrize(
    ("source", "args", "expected"),
    [
        ("open('./labels.json')", [], "train.py names labels.json, which is not shipped"),
        ("", ["--labels=labels.json"], "`args` names labels.json, which is not shipped"),
        ("sys.path.insert(0, 'lib')", [], "uses sys.path, so it may need lib/net.py"),
        ("importlib.import_module(name)", [], "uses import_module, so it may need lib/net.py"),
        ("from cache import rows", [], "it imports cache/rows.py, which Git ignores"),
    ],
)
def test_what_a_program_needs_and_does_not_get_is_named(repo, source, args, expected):
    for path in ("labels.json", "lib/net.py", "cache/rows.py"):
        repo.write(f"apps/train/{path}", "")
    repo.write(".gitignore", "cache/")
    repo.write("apps/train/train.py", source)
    repo.put(volume(), job(args=args, volumes={"/data": "data"}))
    [warning] = repo.problems()
    assert expected in warning.message
