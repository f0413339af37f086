import ast
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from mlyard.runtime import launch


def test_the_launcher_needs_only_python_3_8_and_its_standard_library():
    tree = ast.parse(Path(launch.__file__).read_text(), feature_version=(3, 8))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert imported <= sys.stdlib_module_names


def test_the_program_gets_tf_config_its_folder_and_its_arguments(tmp_path):
    program = tmp_path / "train.py"
    program.write_text("import os, sys; print(os.environ['TF_CONFIG']); sys.exit(int(sys.argv[1]))")
    env = {"MLYARD_WORKER_HOST": "127.0.1.{index}", "MLYARD_WORKERS": "2", "JOB_COMPLETION_INDEX": "1"}
    env["MLYARD_RUN_DIR"] = str(tmp_path / "runs" / "a")
    done = subprocess.run([sys.executable, launch.__file__, program, "7"], env=os.environ | env, capture_output=True)
    workers = ["127.0.1.0:2222", "127.0.1.1:2222"]
    assert json.loads(done.stdout) == {"cluster": {"worker": workers}, "task": {"type": "worker", "index": 1}}
    assert done.returncode == 7
    assert (tmp_path / "runs" / "a").is_dir()


def test_a_peer_without_a_dns_record_is_waited_for(monkeypatch):
    failures = [socket.gaierror(), socket.gaierror()]

    def look_up(*_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(launch.time, "sleep", lambda _: None)
    launch.wait_until_resolvable("peer")
    assert not failures
