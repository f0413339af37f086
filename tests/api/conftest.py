"""The controller as a process with its own role, beside the real Kueue, JobSet, Job controller and scheduler."""

import pytest

from support import api_server
from support.live_cluster import LiveCluster


@pytest.fixture(scope="module")
def server():
    with api_server.running() as made:
        yield made


@pytest.fixture
def live(server):
    with LiveCluster(server) as cluster:
        yield cluster
    for name in set(server.processes) - {"etcd", "kube-apiserver"}:
        print(f"--- {name}\n{server.log_of(name)[-3000:]}")
    server.clear()
