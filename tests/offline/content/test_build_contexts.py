"""Images from a Dockerfile anywhere in the repository, and images with no Dockerfile."""

import pytest

from mlyard.content import dockerfiles
from mlyard.infra.images import staging
from mlyard.model.settings import Images
from support.files import app, job

STAGED = """
FROM nvidia/cuda:12.5.0-base AS base
COPY libs /libs
FROM base AS train
COPY --chown=1:1 ["train/a b.txt", "/"]
FROM python:3.11 AS docs
COPY missing /
"""


def context_of(repo):
    return repo.resolve().specs["train"].builds[("workers",)]


@pytest.fixture
def monorepo(repo):
    for path in ("libs/a.py", "train/a b.txt", "README.md"):
        repo.write(path, "")
    repo.write("train/docker/gpu.Dockerfile", STAGED)
    repo.put(job(image={"build": "../..", "dockerfile": "train/docker/gpu.Dockerfile", "target": "train"}))
    return repo


def test_a_staged_dockerfile_takes_only_what_its_target_copies(monorepo):
    context = context_of(monorepo)
    assert (context.name, sorted(context.files)) == ("train", ["Dockerfile", "libs/a.py", "train/a b.txt"])
    assert dockerfiles.base_image(context.dockerfile, context.target) == "nvidia/cuda:12.5.0-base"
    monorepo.set_stack(overrides={"train": {"image": {"target": "base"}}})
    assert context_of(monorepo).digest != context.digest


@pytest.mark.parametrize("line", ["COPY $FOLDER /", "RUN --mount=type=bind,target=/src make", "COPY . /"])
def test_a_dockerfile_that_may_read_anything_gets_all_but_the_specs(monorepo, line):
    monorepo.write("train/docker/gpu.Dockerfile", f"FROM scratch AS train\n{line}\n")
    files = context_of(monorepo).files
    assert ("README.md" in files, "apps/train/app.yaml" in files) == (True, False)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("COPY ../train.py /", "COPY or ADD of ../train.py, which the build context lacks; name a folder"),
        ("copy a.txt \\\n # why\n b.txt /app/", "of b.txt"),
        ("ADD left-out /", "its .dockerignore leaves that out"),
        ("COPY key.env /", "Git ignores it"),
        ("COPY ./a.txt /a.txt /", None),
        ("COPY --from=other /b.txt /", None),
        ("ADD https://example.com/b.txt /", None),
        ("COPY <<END /b\nCOPY b.txt /\nEND", None),
        ("COPY b.txt /\nFROM scratch", None),
        ("COPY b*.txt /", None),
    ],
)
def test_a_source_that_the_context_lacks_is_an_error(repo, lines, expected):
    for path, text in {"a.txt": "", "left-out": "", "key.env": "", ".dockerignore": "left-out"}.items():
        repo.write(f"apps/train/docker/{path}", text)
    repo.write(".gitignore", "*.env")
    repo.write("apps/train/docker/Dockerfile", f"\ufeffFROM scratch\n{lines}\n".replace("\n", "\r\n").encode())
    repo.put(job(image={"build": "docker"}))
    assert [expected in each for each in repo.errors()] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({"build": "../..", "dockerfile": "train/docker/gpu.Dockerfile", "target": "trian"}, "did you mean 'train'?"),
        ({"build": "../..", "dockerfile": "train/Dockerfile"}, "there is no Dockerfile in '../../train'"),
        ({"python": "3.11", "base": "a"}, "give either"),
        ({"python": "3"}, "image.python: '3' is not a Python version"),
        ({"python": "3.11", "packages": ["a; rm"]}, "is not an apt package"),
        ({"python": "3.11", "requirement": "a"}, "did you mean 'requirements'?"),
        ({"python": "3.11", "requirements": "nowhere.txt"}, "there is no file 'nowhere.txt'"),
        ({"python": "3.11", "requirements": "environment.yml"}, "pip cannot read environment.yml"),
    ],
)
def test_a_fault_in_an_image_is_named_with_its_fix(monorepo, image, expected):
    monorepo.put(job(image=image))
    [error] = monorepo.errors()
    assert expected in error


def test_python_alone_builds_nothing_and_keeps_its_trailing_zero(repo):
    repo.write("apps/a.yaml", "apiVersion: mlyard/v1\nkind: Job\nname: a\nimage: {python: 3.10}\n")
    resolved = repo.resolve().specs["a"]
    assert (resolved.spec.image, resolved.builds) == ("python:3.10-slim-bookworm", {})


def test_requirements_are_gathered_from_their_includes_without_the_project_itself(repo, tmp_path):
    listed = "-r reqs/base.txt\r\n-e .[gpu]  # ours\r\n./wheels/a.whl\r\nb @ git+https://example.com/b#egg=b\r\n"
    repo.write("apps/train/requirements.txt", listed.encode("utf-16"))
    repo.write("apps/train/reqs/base.txt", "numpy \\\n  >=2\n-c pins.txt\n-r ../requirements.txt\n")
    repo.write("apps/train/reqs/pins.txt", "numpy<3\n")
    repo.write("apps/train/wheels/a.whl", "wheel")
    repo.write("apps/train/pyproject.toml", '[project]\ndependencies = ["rich"]\noptional-dependencies.gpu = ["cupy"]')
    repo.put(job(code=".", image={"base": "a.io/b:1", "requirements": "requirements.txt", "packages": "libgl1"}))
    staging.stage(context_of(repo), Images(replace={"a.io/": "m.io/"}), tmp_path / "out")
    lines = ["numpy    >=2", "rich", "cupy", "./local/0/a.whl", "b @ git+https://example.com/b#egg=b"]
    assert (tmp_path / "out/requirements.txt").read_text().splitlines() == lines
    assert (tmp_path / "out/constraints.txt").read_text() == "numpy<3\n"
    assert (tmp_path / "out/local/0/a.whl").read_text() == "wheel"
    assert (tmp_path / "out/Dockerfile").read_text().startswith("FROM m.io/b:1\nUSER root\nRUN apt-get")


@pytest.mark.parametrize(("name", "edited"), [("requirements.txt", "requirements.txt"), ("pyproject.toml", "uv.lock")])
def test_only_the_requirements_build_a_new_image_which_specs_share(repo, name, edited):
    for each in {name, edited}:
        repo.write(f"apps/train/{each}", "")
    image = {"python": "3.11", "requirements": name}
    repo.put(job(code=".", image=image), app(code="../train", image=image))
    repo.commit()
    repo.write("apps/train/train.py", "print('edited')")
    assert (repo.effects(), repo.diff().builds) == ({"train": "reruns", "web": "restarts"}, [])
    repo.write(f"apps/train/{edited}", "numpy")
    assert [each.partition(":")[0] for each in repo.diff().builds] == ["mlyard-environment"]
