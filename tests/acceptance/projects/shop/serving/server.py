import http.server
import json

from libs import features


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        item = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(features.of_item(**item)).encode())


http.server.HTTPServer(("", 8080), Handler).serve_forever()
