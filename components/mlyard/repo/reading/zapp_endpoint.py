"""Serve Zoe's validation endpoint on loopback."""

import contextlib
import http.server
import json
import threading
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from mlyard import documents
from mlyard.errors import MlyardError
from mlyard.formats import zapp
from mlyard.kinds.index import KINDS
from mlyard.problems import Position, Problem
from mlyard.repo.reading import foreign, validation
from mlyard.repo.reading.references import References
from mlyard.text import decode

PATH = "/api/0.7/zapp_validate"

_MOST_DISCARDED = 64 * documents.MAX_BYTES


def faults(application: Any) -> list[str]:
    if not isinstance(application, dict):
        return ["a ZApp is a JSON object"]
    problems: list[Problem] = []
    document = documents.Document(application, Position("", 1))
    if native := foreign.placed(document, zapp.convert(application), problems):
        model = KINDS[native.data["kind"]].model
        validation.validate(model, native, References("", Path("/"), Path("/"), {}), problems)
    return [f"{each.field}: {each.message}".removeprefix(": ") for each in problems if each.severity == "error"]


class _Handler(http.server.BaseHTTPRequestHandler):
    # curl asks for leave before it sends a large body, and only HTTP/1.1 can give it.
    protocol_version = "HTTP/1.1"
    timeout = 10

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 20):
            return self._answer(HTTPStatus.LENGTH_REQUIRED, {"message": "The request needs a Content-Length"})
        # A client that is cut off while it sends would never see the answer.
        body = self.rfile.read(min(int(length), _MOST_DISCARDED))
        if self.path.partition("?")[0].rstrip("/") != PATH:
            return self._answer(HTTPStatus.NOT_FOUND, {"message": f"Only POST {PATH} is served"})
        if len(body) > documents.MAX_BYTES:
            return self._answer(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {"message": "The body is larger than 1 MiB"})
        try:
            data = json.loads(decode(body))
            is_wrapped = isinstance(data, dict) and "application" in data
            found = faults(data["application"] if is_wrapped else data)
        except (ValueError, RecursionError):
            return self._answer(HTTPStatus.BAD_REQUEST, {"message": "The body is not JSON"})
        if not found:
            return self._answer(HTTPStatus.OK, {"validation": "ok"})
        message = f"Invalid application description: {'; '.join(found)}"
        return self._answer(HTTPStatus.BAD_REQUEST, {"message": message} if is_wrapped else message)

    def _answer(self, status: HTTPStatus, content: dict[str, str] | str) -> None:
        body = (content if isinstance(content, str) else json.dumps(content)).encode(errors="replace")
        self.send_response(status)
        content_type = "text/plain; charset=utf-8" if isinstance(content, str) else "application/json"
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


@contextlib.contextmanager
def serving(port: int) -> Iterator[str]:
    """Yield the endpoint's URL."""
    try:
        server = http.server.ThreadingHTTPServer(("127.0.0.1", port), _Handler)
    except OSError as error:
        raise MlyardError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{PATH}"
        finally:
            server.shutdown()
