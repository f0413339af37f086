"""Each of these tests runs in memory by default, and on a real API server with `--real-api`."""

import pytest

from support import api_server
from support.controlled import Cluster
from support.fake_api import FakeApi


@pytest.fixture(scope="session")
def real_server(request):
    if not request.config.getoption("--real-api"):
        yield None
        return
    with api_server.running() as server:
        yield server


@pytest.fixture
def cluster(real_server):
    if real_server is None:
        yield Cluster(FakeApi())
        return
    yield Cluster(real_server.api(), real_server.api("controller"))
    real_server.clear()
