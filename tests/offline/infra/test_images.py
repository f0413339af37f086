import re

import pytest

from mlyard.content import builds, dockerignore
from mlyard.infra.images import mirror, staging
from mlyard.model import images
from mlyard.model.settings import Images
from mlyard.pods import images as rendered
from support import CHECKOUT
from support.files import Files, app


@pytest.mark.parametrize(
    ("rules", "ignored", "kept"),
    [
        ("*.md", ["a.md", "b.md/inner"], ["docs/a.md"]),
        ("**/*.md", ["a.md", "docs/deep/a.md"], ["a.mdx"]),
        ("/data/", ["data/x"], ["more/data/x", "database"]),
        ("*\n!src\nsrc/tmp?", ["a", "src/tmp1"], ["src/a", "src/tmp"]),
        ("# a\n\n ./b \r\n[^a-c]x\n\\*", ["b", "dx", "*"], ["# a", "ax", "c"]),
        ("a/**/z", ["a/z", "a/b/c/z"], ["b/z"]),
    ],
)
def test_dockerignore_follows_dockers_rules(rules, ignored, kept):
    assert [path for path in ignored + kept if dockerignore.Rules(rules).ignore(path)] == ignored


@pytest.fixture
def context(tmp_path):
    files = Files(tmp_path / "docker")
    files.write("Dockerfile", "FROM python:3.11\n")
    files.write(".dockerignore", b"\xef\xbb\xbflogs\r\n!logs/keep\r\nDockerfile\r\n")
    files.write("server.py", "")
    return files


def tag(context, args=None, platform="linux/amd64"):
    return builds.read_context(context.root, args or {}).tag(platform)


def test_the_tag_is_the_same_on_every_machine(context):
    context.write("logs/today", "noise")
    context.write("__pycache__/server.pyc", "noise")
    (context.root / "server.py").chmod(0o600)
    assert tag(context) == "d04cea37ac76a8a1"


def test_the_tag_follows_content_names_the_executable_bit_arguments_and_platform(context):
    tags = [tag(context), tag(context, {"A": "1"}), tag(context, platform="linux/arm64")]
    for change in (
        lambda: context.write("server.py", "x"),
        lambda: context.write("logs/keep", ""),
        lambda: context.write("Dockerfile", "FROM scratch"),
        lambda: (context.root / "server.py").chmod(0o755),
        lambda: (context.root / "server.py").rename(context.root / "main.py"),
        lambda: (context.root / "link").symlink_to("nowhere"),
    ):
        change()
        tags.append(tag(context))
    assert len(set(tags)) == len(tags)


def test_builders_get_only_what_was_hashed_with_modes_that_do_not_vary(context, tmp_path):
    context.write("logs/today", "noise")
    (context.root / "server.py").chmod(0o600)
    staging.stage(builds.read_context(context.root, {}), Images(replace={"python:3.11": "a.io/py"}), tmp_path / "out")
    modes = {file.name: file.stat().st_mode & 0o777 for file in (tmp_path / "out").iterdir()}
    assert modes == {"Dockerfile": 0o644, "server.py": 0o644}
    assert (tmp_path / "out/Dockerfile").read_text() == "FROM a.io/py\n"


def test_replacements_reach_base_images_but_not_stages():
    dockerfile = "ARG V=1\nfrom --platform=$P py:${V} as build\nFROM build\nFROM scratch\n"
    dockerfile += "COPY --from=uv /a /b\nCOPY --from=0 /a /b"
    assert staging.with_replacements(dockerfile, {"V": "2"}, Images(replace={"docker.io/": "m.io"})) == (
        dockerfile.replace("py:${V}", "m.io/library/py:2").replace("=uv", "=m.io/library/uv:latest")
    )


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("docker.io/library/python:3", "exact.io/py"),
        ("python:2", "hub.io/library/python:2"),
        ("nvidia/cuda:12", "nv.io/cuda:12"),
        ("localhost:5000/a", None),
    ],
)
def test_an_exact_replacement_beats_the_longest_prefix(reference, expected):
    replace = {"docker.io/": "hub.io/", "docker.io/nvidia/": "nv.io", "python:3": "exact.io/py"}
    assert images.replacement(reference, Images(replace=replace)) == expected


def test_only_public_images_with_no_replacement_go_to_the_mirror(repo):
    repo.put(app("a", image="ghcr.io/a/b:1"), app("b", image="old"), app("c", image="own.io/ml/c:1"))
    repo.set_stack(
        cluster={"platform": False},
        registry={"url": "own.io/ml"},
        images={"mirror": "m.io", "replace": {"old": "a.io/new"}},
    )
    assert mirror.wanted(repo.resolve()) == {"ghcr.io/a/b:1": "m.io/ghcr.io/a/b:1"}


def test_the_controller_image_has_every_module_that_it_imports_at_the_tested_versions():
    files = rendered.controller_context().files
    for name, file in files.items():
        for package, names in re.findall(r"^from (mlyard[\w.]*) import (\([^)]*|.*)", file.read_text(), re.MULTILINE):
            path = package.replace(".", "/")
            # A capital starts a class, which comes from the package's own file.
            parts = ["__init__" if each[0].isupper() else each for each in re.findall(r"(?<!as )\b(?!as\b)\w+", names)]
            assert f"{path}.py" in files or all(f"{path}/{each}.py" in files for each in parts), name
    locked = (CHECKOUT / "requirements.lock").read_text().split()
    assert set(files["requirements.txt"].read_text().splitlines()) <= set(locked)


@pytest.mark.parametrize("name", ["mnist-spark", "notebook"])
def test_the_examples_with_tensorflow_start_alike_and_so_share_its_layers(name):
    own, first = ((CHECKOUT / f"apps/{each}/docker/Dockerfile").read_text() for each in (name, "mnist"))
    assert own.partition("\n")[2].startswith(first)
