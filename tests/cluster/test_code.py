"""A project's folder as the working directory of jobs, servers, experiments' clients and submitted runs."""

import pytest

from support.files import app, experiment, job
from support.programs import QUICK_TO_STOP, run_folder
from support.yard import eventually

# It fails once, so that its second start shows what a restart keeps.
RESUMES = """
import os, pathlib, subprocess, sys
from tools import VERSION
own = pathlib.Path("scratch.txt")
assert not own.exists()
own.write_text("private")
pathlib.Path("conf/a.txt").write_text("edited")
subprocess.run(["./bin/helper"], check=True)
log = pathlib.Path("logs", "starts-" + os.environ["MLYARD_INDEX"])
with log.open("a") as starts:
    print(VERSION, pathlib.Path("logs/seed.txt").read_text(), os.environ["PYTHONPATH"], os.environ["a.b"], file=starts)
pathlib.Path("logs/seed.txt").write_text("changed")
sys.exit(len(log.read_text().splitlines()) < 2)
"""
SERVER = """
import http.server, json
from words import WORD
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps(WORD).encode())
http.server.HTTPServer(("", 8080), Handler).serve_forever()
"""


@pytest.mark.long
def test_a_job_writes_beside_itself_and_keeps_only_its_outputs(yard):
    files = {"src/main.py": RESUMES, "tools/__init__.py": "VERSION = 1", "conf/a.txt": "b", "logs/seed.txt": "seed"}
    for path, text in files.items():
        yard.write(f"apps/own/{path}", text)
    yard.write("apps/own/bin/helper", "#!/bin/sh\n").chmod(0o755)
    not_root = {"spec": {"securityContext": {"runAsUser": 1000}}}
    env = {"PYTHONPATH": "/own", "a.b": "dotted"}
    fields = {"code": ".", "outputs": ["logs"], "volumes": {"/data": "data"}, "env": env, "podPatch": not_root}
    yard.put(job("own", "Job", program="src/main.py", **fields))
    assert "Storing 5 files of code" in yard.mlyard("up").text
    yard.mlyard("wait", "own")
    first = run_folder(yard, "own")
    assert (first / "logs/starts-0").read_text().splitlines() == [
        "1 seed /mlyard/work:/own dotted",
        "1 changed /mlyard/work:/own dotted",
    ]

    yard.write("apps/own/tools/__init__.py", "VERSION = 2")
    assert "tools/__init__.py changed" in yard.mlyard("preview").stdout
    assert "Image " not in yard.mlyard("up").text
    yard.mlyard("wait", "own")
    assert (run_folder(yard, "own") / "logs/starts-0").read_text().startswith("2 seed")
    assert len((first / "logs/starts-0").read_text().splitlines()) == 2


def test_a_servers_program_is_edited_without_a_build_and_measured_by_a_client_with_code(yard):
    yard.write("apps/web/server.py", SERVER)
    yard.write("apps/web/words.py", "WORD = 'first'")
    yard.put(app(program="server.py", ports={"http": 8080}, cpu="100m", podPatch=QUICK_TO_STOP))
    yard.mlyard("up")
    assert yard.ask("web") == "first"

    yard.write("apps/web/words.py", "WORD = 'second'")
    client = """
        import json, os, urllib.request
        word = json.load(urllib.request.urlopen("http://" + os.environ["MLYARD_SERVER"]))
        open(os.environ["MLYARD_RESULT_FILE"], "w").write(json.dumps({"qps": len(word)}))
    """
    yard.write("apps/tune/bench/__main__.py", client)
    load = {"client": {"image": "python:3.11-slim-bookworm", "code": ".", "module": "bench"}}
    yard.put(experiment(load=load, parameters={"cpu": ["100m", "200m"]}, trials=1, confirm=0))
    yard.mlyard("up")
    eventually(lambda: yard.ask("web") == "second")
    yard.mlyard("wait", "tune")
    assert yard.results("tune")["winner"]["value"] == len("second")


def test_submit_ships_a_folder_from_outside_the_repository(yard):
    folder = yard.root.parent / "elsewhere"
    folder.mkdir()
    (folder / "run.sh").write_bytes(b'#!/bin/sh\r\necho "here:" $(ls -A)\r\n')
    (folder / ".gitignore").write_text(".env\n")
    (folder / ".env").write_text("TOKEN=1\n")
    options = ["--code", str(folder), "--framework=none", "--image=python:3.11-slim-bookworm"]
    done = yard.mlyard("submit", "run.sh", *options)
    assert "here: .gitignore run.sh\n" in done.stdout
    assert "without what Git ignores: .env" in done.stderr
