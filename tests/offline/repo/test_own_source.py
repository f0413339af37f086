"""Where the workflows get mlyard, after it was installed from a checkout."""

import json
import os

import pytest

from mlyard.repo.scaffolding import own_source
from support.files import Files

PUBLIC = "https://example.com/team/mlyard.git"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A pushed checkout, which this process and its children take for the source of their mlyard."""
    files, site = Files(tmp_path / "my checkout"), Files(tmp_path / "site")
    files.write("pyproject.toml", "")
    files.head = files.commit()
    files.git("init", "--bare", str(tmp_path / "remote"))
    files.git("remote", "add", "origin", str(tmp_path / "remote"))
    files.git("push", "origin", "main")
    files.git("remote", "set-url", "origin", PUBLIC)

    def installed_from(folder):
        site.write("mlyard-1.dist-info/direct_url.json", json.dumps({"url": folder.as_uri(), "dir_info": {}}))

    files.installed_from = installed_from
    installed_from(files.root)
    site.write("mlyard-1.dist-info/METADATA", "Name: mlyard\nVersion: 1\n")
    monkeypatch.syspath_prepend(site.root)
    monkeypatch.setenv("PYTHONPATH", str(site.root), prepend=os.pathsep if "PYTHONPATH" in os.environ else None)
    return files


@pytest.mark.parametrize(
    "remote",
    [
        PUBLIC,
        "https://me:hunter2@example.com/team/mlyard.git",
        "git@example.com:team/mlyard.git",
        "ssh://git@example.com:2222/team/mlyard.git",
    ],
)
def test_a_pushed_checkout_is_named_by_its_remote_and_commit_without_a_login(checkout, remote):
    checkout.git("remote", "set-url", "origin", remote)
    assert own_source.requirement() == f"mlyard @ git+{PUBLIC}@{checkout.head}"


@pytest.mark.parametrize("remote", ["/srv/mlyard", "file:///srv/mlyard", "../mlyard"])
def test_a_remote_that_is_a_folder_is_of_no_use(checkout, remote):
    checkout.git("remote", "set-url", "origin", remote)
    assert own_source.requirement() == f"mlyard @ {checkout.root.as_uri()}"


def test_a_subfolder_counts_only_if_the_commit_has_it(checkout):
    folder = checkout.write("vendor/mlyard/pyproject.toml", "").parent
    checkout.installed_from(folder)
    assert own_source.requirement() == f"mlyard @ {folder.as_uri()}"
    checkout.git("update-ref", "refs/remotes/origin/main", commit := checkout.commit())
    assert own_source.requirement() == f"mlyard @ git+{PUBLIC}@{commit}#subdirectory=vendor/mlyard"


def test_a_commit_that_is_not_pushed_gets_a_warning_and_fails_the_check(checkout, mlyard, tmp_path):
    assert "warning" not in mlyard("init", "pushed", cwd=tmp_path).stderr
    mlyard("workflows", "--check", cwd=tmp_path / "pushed")
    checkout.commit()
    said = mlyard("init", "ahead", cwd=tmp_path).stderr
    assert "ahead/.github/requirements.txt:2: warning: mlyard: no runner has this file: URL" in said
    assert "requirements.txt:2: warning" in mlyard("workflows", cwd=tmp_path / "ahead").stderr
    assert "requirements.txt:2: error" in mlyard("workflows", "--check", cwd=tmp_path / "ahead", code=1).stderr
