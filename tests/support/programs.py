"""Programs for pods, which need only the base image."""

from support.files import app, job

# Each start adds a line to `starts` in the run's folder. It then ends as soon as the folder has a file `end`.
WAITING_JOB = """
import os, pathlib, sys, time
folder = pathlib.Path(os.environ["MLYARD_RUN_DIR"])
with (folder / "starts").open("a") as starts:
    print(os.environ["NVIDIA_VISIBLE_DEVICES"], file=starts)
while not (folder / "end").exists():
    time.sleep(0.2)
"""
# It needs about 40 MB, and serves 20 requests a second for each worker.
SLOW_SERVER = """
import http.server, os, threading, time
weights, turns = b"x" * 30_000_000, threading.Semaphore(int(os.environ.get("WORKERS", 1)))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        with turns:
            time.sleep(0.05)
        self.send_response_only(200)
        self.end_headers()
http.server.ThreadingHTTPServer.request_queue_size = 500
http.server.ThreadingHTTPServer(("", 8500), Handler).serve_forever()
"""
# As Morphling's own client reports, with the message written out in place of generated code.
MORPHLING_CLIENT = """
import os, time, urllib.request, grpc
env = os.environ
# A node may learn of a new Service some seconds after its pod is ready.
for _ in range(60):
    try:
        urllib.request.urlopen("http://" + env["ServiceName"], timeout=5)
        break
    except OSError:
        time.sleep(1)
else:
    raise SystemExit("the server does not answer")
assert env["MEMORY"] == "200Mi" and "RequestTemplate" in env
def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content
result = field(1, b"qps") + field(2, env["BATCH_SIZE"].encode() + b"0")
request = field(1, env["Namespace"].encode()) + field(2, env["TrialName"].encode()) + field(4, result)
channel = grpc.insecure_channel(f"morphling-db-manager.{env['DBNamespace']}:{env['DBPort']}")
channel.unary_unary("/api.storage.DB/SaveResult")(request, timeout=60, wait_for_ready=True)
"""
# Python as a container's first process ignores SIGTERM, and each test would sit out the 30 s.
QUICK_TO_STOP = {"spec": {"terminationGracePeriodSeconds": 1}}


def waiting_job(yard, name, **fields):
    yard.write(f"apps/{name}/train.py", WAITING_JOB)
    return job(name, **{"volumes": {"/data": "data"}} | fields)


def file_server(name="web", **fields):
    command = ["python", "-m", "http.server", "8080", "--directory", "/srv"]
    return app(name, **{"command": command, "ports": {"http": 8080}, "podPatch": QUICK_TO_STOP} | fields)


def run_folder(yard, name):
    return yard.volume_folder("data") / "runs" / name / yard.status(name)["runId"]


def starts(folder):
    return (folder / "starts").read_text().splitlines() if (folder / "starts").exists() else []
