"""GitHub's comments API on loopback, and a runner for the `run` steps of a workflow."""

import contextlib
import http.server
import json
import os
import re
import subprocess
import threading
import urllib.parse

import yaml

TOKEN = "test-token"


@contextlib.contextmanager
def comments_api(folder, comments):
    """Serve pull request 7 of o/r, and yield the variables that a job would have."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            url = urllib.parse.urlparse(self.path)
            query = {key: int(value) for key, value in urllib.parse.parse_qsl(url.query)}
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            one = re.fullmatch(r"/repos/o/r/issues/comments/(\d+)", url.path)
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.send_error(403)
            if len(body.get("body", "")) > 65536:
                return self.send_error(422)
            if self.command == "PATCH" and one:
                (result := comments[int(one[1])]).update(body)
            elif url.path != "/repos/o/r/issues/7/comments":
                return self.send_error(404)
            elif self.command == "POST":
                comments.append(result := body | {"id": len(comments), "user": {"type": "Bot"}, "html_url": "url"})
            else:
                result = comments[(query["page"] - 1) * query["per_page"] :][: query["per_page"]]
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(json.dumps(result).encode())

        do_GET = do_POST = do_PATCH = answer  # noqa: N815

        def log_message(self, *_):
            pass

    (folder / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield {
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_EVENT_PATH": str(folder / "event.json"),
        }
        server.shutdown()


def run_job(origin, workflow, name, folder, env, context, *, install=False):
    """Run a job in a fresh clone, as far as GitHub would. Return whether it passed, its log and its summary.

    `context` has the value of each expression that the job uses. Checkout is done with git, and artifacts pass
    through a folder beside the job's.
    """
    job = yaml.safe_load(origin.git("show", f"{context['github.sha']}:.github/workflows/mlyard-{workflow}.yml"))[
        "jobs"
    ][name]
    temp, clone, artifacts = folder / "temp", folder / "clone", folder.parent / "artifacts"
    temp.mkdir(parents=True)
    artifacts.mkdir(exist_ok=True)
    files = {f"GITHUB_{key}": temp / key for key in ("ENV", "PATH", "STEP_SUMMARY")}
    for file in files.values():
        file.touch()
    env, context = (
        env | {"RUNNER_TEMP": str(temp)} | {k: str(v) for k, v in files.items()},
        context | {"runner.temp": temp},
    )

    def filled(text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: str(context[found[1]]), text)

    passed, log = True, ""
    for step in job["steps"]:
        action, inputs = step.get("uses", ""), step.get("with", {})
        if not passed and "!cancelled()" not in step.get("if", ""):
            continue
        if "checkout" in action:
            origin.git("clone", ".", str(clone))
            origin.git("-C", str(clone), "checkout", filled(inputs.get("ref", "${{ github.sha }}")))
        elif "upload-artifact" in action:
            subprocess.run(["cp", filled(inputs["path"]), artifacts], check=True)
        elif "download-artifact" in action:
            subprocess.run(["cp", *artifacts.iterdir(), filled(inputs["path"])], check=True)
        elif "run" in step and (install or step.get("name") != "Install mlyard"):
            added = dict(line.split("=", 1) for line in files["GITHUB_ENV"].read_text().splitlines())
            added["PATH"] = os.pathsep.join([*files["GITHUB_PATH"].read_text().split(), env["PATH"]])
            added |= {key: filled(value) for key, value in step.get("env", {}).items()}
            done = subprocess.run(
                ["bash", "-e", "-c", step["run"]],
                cwd=clone / step.get("working-directory", ""),
                env=env | added,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            passed, log = passed and done.returncode == 0, log + done.stdout + done.stderr
    return passed, log, files["GITHUB_STEP_SUMMARY"].read_text()
