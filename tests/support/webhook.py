"""A webhook on loopback."""

import contextlib
import http.server
import json
import threading


class Notices(list):
    """Holds the body of each request. `paths` has their paths, and `status` is the answer."""

    url, status = "", 200

    def __init__(self):
        super().__init__()
        self.paths = []


@contextlib.contextmanager
def listening():
    notices = Notices()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            notices.paths.append(self.path)
            self.send_response(notices.status)
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        notices.url = f"http://127.0.0.1:{server.server_port}"
        yield notices
        server.shutdown()
