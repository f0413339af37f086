"""One sandbox and one deployed stack for all these tests. Each test adds its own specs, and they go after it."""

import shutil

import pytest

from support import host
from support.files import pool, volume
from support.yard import temporary_yard


@pytest.fixture(scope="session")
def deployed():
    before = host.settings()
    with temporary_yard() as yard:
        yard.host_before = before
        yard.mlyard("init")
        yard.put(pool(), volume())
        yard.mlyard("up")
        yield yard


@pytest.fixture
def yard(deployed):
    stack_files = {file: file.read_bytes() for file in (deployed.root / "stacks").iterdir()}
    yield deployed
    # No later `up` would remove these.
    deployed.kubectl("delete", "submissions", "--selector=mlyard.dev/submitted")
    for folder in ("apps", "stacks"):
        shutil.rmtree(deployed.root / folder)
    for file, content in stack_files.items():
        deployed.write(file, content)
    deployed.put(pool(), volume(size=deployed.get("pvc", "data")["spec"]["resources"]["requests"]["storage"]))
