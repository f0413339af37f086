"""The client against a stub server: pages, throttling, and the version."""

import http.server
import json
import threading
import urllib.parse

import pytest
import yaml

from mlyard.cluster import api as client
from mlyard.errors import MlyardError


@pytest.fixture
def stub(tmp_path, monkeypatch):
    class Answers(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.asked.append(dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query)))
            code, body = server.answers.pop(0)
            self.send_response_only(code)
            self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = do_DELETE = answer  # noqa: N815

    with http.server.HTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        config = {
            "clusters": [{"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        server.api, server.asked, server.pauses = client.Api("a", str(tmp_path / "config")), [], []
        monkeypatch.setattr(client.time, "sleep", server.pauses.append)
        yield server
        server.shutdown()


def test_a_list_follows_its_pages(stub):
    stub.answers = [
        (200, {"metadata": {"continue": "more"}, "items": [{"n": 1}]}),
        (200, {"metadata": {}, "items": [{"n": 2}]}),
    ]
    assert [each["n"] for each in stub.api.list("Pod")] == [1, 2]
    assert stub.asked == [{"limit": "500"}, {"limit": "500", "continue": "more"}]


POD = {"kind": "Pod", "metadata": {"name": "a", "namespace": "b"}}
CALLS = {
    "get": lambda api: api.get("Pod", "a", "b"),
    "create": lambda api: api.create(POD),
    "patch": lambda api: api.patch(POD, {"spec": {}}),
    "delete": lambda api: api.delete(POD),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_throttled_request_is_repeated_when_the_server_says_but_not_for_ever(stub, call):
    throttled = (429, {"message": "too many requests"})
    stub.answers = [throttled] * 3 + [(200, POD)] + [throttled] * 6
    call(stub.api)
    assert stub.pauses == [2, 2, 2]
    with pytest.raises(client.ApiError, match="too many requests"):
        call(stub.api)


def test_a_kubernetes_before_1_31_is_refused(stub):
    stub.answers = [(200, {"gitVersion": each}) for each in ("v1.31.0-eks-1", "v1.30.14-gke.100")]
    assert stub.api.supported_version() == "v1.31.0-eks-1"
    with pytest.raises(MlyardError, match=r"runs Kubernetes v1\.30\.14.*needs 1\.31 or later"):
        stub.api.supported_version()
