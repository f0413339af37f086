import os
import subprocess
import sys

import hypothesis
import pytest

from support.files import Files

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _nothing_of_the_users(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(("MLYARD_", "PULUMI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLYARD_CACHE", str(home / "cache"))
    monkeypatch.setenv("MLYARD_SANDBOX", str(home / "sandbox"))
    monkeypatch.setenv("KUBECONFIG", str(home / "kubeconfig"))


@pytest.fixture
def repo(tmp_path):
    files = Files(tmp_path / "repo")
    files.write("Pulumi.yaml", "name: demo\nruntime: python\nstackConfigDir: stacks\n")
    files.write("stacks/Pulumi.local.yaml", "config: {}\n")
    files.write("apps/train/train.py", "print('training')\n")
    return files


@pytest.fixture
def mlyard():
    def run(*arguments, cwd, code=0):
        command = [sys.executable, "-m", "mlyard", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert "Traceback" not in done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run
