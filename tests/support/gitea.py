"""A real Git server, with HTTPS, SSH, logins and commit statuses: Gitea, from conda-forge."""

import contextlib
import json
import re
import ssl
import subprocess
import urllib.request

from mlyard.tools.sources import Conda
from mlyard.tools.tool import Tool
from support.api_server import free_port
from support.yard import eventually

GITEA = Tool("gitea", "1.25", ("gitea",), (Conda(("gitea=1.25",)),), on_machine=None)
PROJECT = "team/platform"


class Gitea:
    """Has one private repository. `names` are further host names for its certificate."""

    def __init__(self, folder, *, address="127.0.0.1", names=()):
        folder.mkdir(exist_ok=True)
        self.folder, self.port, self.ssh_port = folder, free_port(), free_port()
        self.site, self._process = f"https://127.0.0.1:{self.port}", None
        self.prefix = GITEA.install() / "files"
        self.command = [str(self.prefix / "bin/gitea"), f"--config={folder}/app.ini", f"--work-path={folder}"]
        self.variables = {
            "PATH": f"{self.prefix}/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "USER": "git",
            "GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "true",
        }
        known_as = ",".join(["IP:127.0.0.1", *(f"DNS:{name}" for name in names)])
        subject = ["-subj", "/CN=gitea", "-addext", f"subjectAltName={known_as}", "-days", "2"]
        files = ["-keyout", folder / "tls.key", "-out", folder / "tls.crt"]
        self._run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        self.certificate = (folder / "tls.crt").read_text()
        self.host_key = key_pair(folder / "host_key")[1]
        (folder / "app.ini").write_text(f"""\
RUN_USER = git
[server]
PROTOCOL = https
HTTP_ADDR = {address}
HTTP_PORT = {self.port}
CERT_FILE = {folder}/tls.crt
KEY_FILE = {folder}/tls.key
START_SSH_SERVER = true
SSH_LISTEN_HOST = {address}
SSH_PORT = {self.ssh_port}
SSH_SERVER_HOST_KEYS = {folder}/host_key
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = error
""")
        self._run(*self.command, "migrate")
        user = ["--username=team", "--random-password", "--email=team@example.com", "--must-change-password=false"]
        said = self._run(*self.command, "admin", "user", "create", *user, "--access-token", "--access-token-scopes=all")
        self.token = re.search(r"\b[0-9a-f]{40}\b", said)[0]

    def _run(self, *command):
        done = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen([*self.command, "web"], env=self.variables, stdout=log, stderr=log)
        self.wait()

    def wait(self):
        def answers():
            with contextlib.suppress(OSError):
                return self.call("version")

        eventually(answers)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def call(self, path, body=None):
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.site}/api/v1/{path}", body and json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, context=ssl.create_default_context(cadata=self.certificate)) as answer:
            return json.load(answer)

    def hold(self, repo):
        """Make the repository, as the origin of `repo`."""
        self.call("user/repos", {"name": "platform", "private": True, "default_branch": "main"})
        repo.git("remote", "add", "origin", self.url)

    @property
    def url(self):
        return f"{self.site}/{PROJECT}.git"

    def push(self, repo, *options):
        login = ("-c", f"http.extraHeader=Authorization: token {self.token}")
        trusted = {"GIT_SSL_CAINFO": str(self.folder / "tls.crt")}
        repo.git(*login, "push", "--quiet", *options, "origin", "HEAD:refs/heads/main", **trusted)
        return repo.git("rev-parse", "HEAD")

    def statuses(self, commit):
        """The oldest first."""
        listed = sorted(self.call(f"repos/{PROJECT}/statuses/{commit}"), key=lambda each: each["id"])
        return [(each["status"], each["description"]) for each in listed]


def key_pair(file):
    """Return a new private and public SSH key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", file], check=True)
    return file.read_text(), file.with_suffix(".pub").read_text().strip()


@contextlib.contextmanager
def on_loopback(folder):
    server = Gitea(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()
