"""What other machines would install, worked out from their package lists."""

import shutil
import subprocess

import pytest

from mlyard.tools import catalog
from support import CHECKOUT


@pytest.mark.parametrize("platform", ["x86_64-apple-darwin", "aarch64-apple-darwin"])
def test_the_lock_needs_no_compiler_on_a_mac(platform):
    uv = shutil.which("uv") or CHECKOUT / ".uv/bin/uv"
    options = ["--only-binary=:all:", f"--python-platform={platform}", "--no-deps", "--no-python-downloads"]
    done = subprocess.run([uv, "pip", "compile", *options, CHECKOUT / "requirements.lock"], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("release", ["bookworm", "trixie"])
def test_debians_packages_have_dockers_engine_and_client(release, tmp_path, monkeypatch):
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (tmp_path / "sources.list").write_text(f"deb [signed-by={keyring}] http://deb.debian.org/debian {release} main")
    (tmp_path / "status").touch()
    settings = {
        "Etc::SourceList": tmp_path / "sources.list",
        "Etc::SourceParts": "-",
        "State::Status": tmp_path / "status",
    }
    (tmp_path / "apt.conf").write_text("".join(f'Dir::{name} "{value}";\n' for name, value in settings.items()))
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    (tmp_path / "bin").mkdir()
    catalog.DOCKER.sources[0].install(catalog.DOCKER.programs, tmp_path)
    assert sorted(each.name for each in (tmp_path / "bin").iterdir()) == ["docker", "dockerd"]
