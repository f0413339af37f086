"""Answer the kubelet's readiness probe: `/healthz` succeeds while every watch works."""

import http.server
import threading
from collections.abc import Callable
from http import HTTPStatus


def serve(host: str, port: int, is_ready: Callable[[], bool]) -> None:
    class Probes(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response_only(HTTPStatus.OK if is_ready() else HTTPStatus.SERVICE_UNAVAILABLE)
            self.end_headers()

    server = http.server.ThreadingHTTPServer((host, port), Probes)
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
