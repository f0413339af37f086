"""Keep a clone of the branch that a stack follows."""

import base64
import os
import shlex
import shutil
from pathlib import Path

from mlyard.content import git
from mlyard.errors import RefusedError
from mlyard.model.source import PGP_KEY, SSH_KEY_VARIABLE, TOKEN_VARIABLE, Source
from mlyard.tools import cache, process

_SECONDS_OF_SILENCE = 20
_MOST_SKIPPED = 20


class Branch:
    def __init__(self, source: Source, clone: Path, private: Path) -> None:
        """`private` is a folder for logins, which the repository's code must not see. The clone holds none."""
        self._source, self.clone, self._private = source, clone, private
        self._ref = f"refs/heads/{source.branch}"
        self.variables = {"GIT_TERMINAL_PROMPT": "0"} | self._for_http() | self._for_ssh()
        """What logs Git in to the server, also for submodules and for code from its other repositories."""

    @property
    def project(self) -> Path:
        return self.clone / self._source.path

    def newest(self) -> str:
        """Ask the server for the branch's commit, and fetch nothing."""
        listed = git.run(self._private, "ls-remote", self._source.git, self._ref, env=self.variables)
        for commit, ref in map(str.split, listed.splitlines()):
            if ref == self._ref:
                return commit
        raise git.GitError(f"the repository has no branch {self._source.branch}; push it, or correct mlyard:source")

    def fetch(self) -> str:
        """Return the newest commit. All history comes with it, for pins and for the guard against older commits."""
        if not (self.clone / ".git").exists():
            self.clone.mkdir(parents=True, exist_ok=True)
            self._git("init", "--quiet")
        # Only this process writes to the clone, so any lock is that of a Git that was killed.
        for lock in (self.clone / ".git").rglob("*.lock"):
            lock.unlink()
        ours = f"refs/remotes/origin/{self._source.branch}"
        try:
            self._git("config", "remote.origin.url", self._source.git)
            self._git("fetch", "--quiet", "--prune", "origin", f"+{self._ref}:{ours}", "+refs/tags/*:refs/tags/*")
            return self._git("rev-parse", ours)
        except git.GitError:
            # If the server answers, the fault may be the clone's.
            self.newest()
            shutil.rmtree(self.clone)
            raise

    def has(self, commit: str) -> bool:
        return (self.clone / ".git").exists() and git.History(self.clone).commit(commit) is not None

    def check_out(self, commit: str) -> None:
        self._git(*git.DEFAULT_SETTINGS, "checkout", "--quiet", "--force", "--detach", commit)
        self._git("clean", "--quiet", "-ffdx")
        if (self.clone / ".gitmodules").exists():
            self._git("submodule", "sync", "--quiet", "--recursive")
            self._git("submodule", "update", "--quiet", "--init", "--force", "--recursive")

    def subject(self, commit: str) -> str:
        return self._git("log", "-1", "--no-show-signature", "--format=%s", commit, "--")

    def between(self, older: str | None, commit: str) -> list[str]:
        """Return the commits that came after `older` and before `commit`, the newest first."""
        if not (older and self.has(older)):
            return []
        limits = ("--first-parent", f"--max-count={_MOST_SKIPPED + 1}")
        return self._git("rev-list", *limits, f"{older}..{commit}", "--").split()[1:]

    def check_signature(self, commit: str) -> None:
        if not (keys := self._source.signed_by):
            return
        signers, keyring = self._private / "signers", self._private / "gnupg"
        signers.write_text("".join(f"* {key}\n" for key in keys if not key.startswith(PGP_KEY)))
        cache.empty(keyring)
        keyring.chmod(0o700)
        for key in keys:
            if key.startswith(PGP_KEY):
                process.run("gpg", f"--homedir={keyring}", "--batch", "--no-autostart", "--import", stdin=key)
        verify = ("-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", commit)
        try:
            git.run(self.clone, *verify, env={"GNUPGHOME": str(keyring)})
        except git.GitError:
            fault = f"commit {git.short(commit)} is not signed by a key in signedBy. Push one that is."
            raise RefusedError.because([fault]) from None

    def _git(self, *arguments: str) -> str:
        # Without the ceiling, a half-made clone would be taken for a folder of a repository around it.
        variables = self.variables | {"GIT_CEILING_DIRECTORIES": str(self.clone.parent)}
        return git.run(self.clone, *arguments, env=variables).strip()

    def _for_http(self) -> dict[str, str]:
        settings = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": str(_SECONDS_OF_SILENCE)}
        # Git applies these two to this one server.
        server = f"http.{self._source.url.scheme}://{self._source.url.netloc}/"
        is_over_http = self._source.url.scheme in ("http", "https")
        if is_over_http and (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
            login = base64.b64encode(f"{self._source.username}:{token}".encode()).decode()
            settings[f"{server}.extraHeader"] = f"Authorization: Basic {login}"
        if is_over_http and self._source.certificate:
            settings[f"{server}.sslCAInfo"] = self._written("certificate", self._source.certificate)
        variables = {"GIT_CONFIG_COUNT": str(len(settings))}
        for index, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        return variables

    def _for_ssh(self) -> dict[str, str]:
        options = ["BatchMode=yes", f"ConnectTimeout={_SECONDS_OF_SILENCE}", "ServerAliveInterval=10"]
        if key := os.environ.get(SSH_KEY_VARIABLE):
            options += ["IdentitiesOnly=yes", f'IdentityFile="{self._written("key", key)}"']
        if hosts := self._source.known_hosts:
            options += ["StrictHostKeyChecking=yes", f'UserKnownHostsFile="{self._written("known_hosts", hosts)}"']
        return {"GIT_SSH_COMMAND": shlex.join(["ssh", *(f"-o{each}" for each in options)])}

    def _written(self, name: str, text: str) -> str:
        # OpenSSH reads no key with Windows' line endings, without a last one, or that others may read.
        (file := self._private / name).touch(0o600)
        file.write_text("".join(f"{line}\n" for line in text.strip().splitlines()))
        return str(file)
