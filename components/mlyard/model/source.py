"""Define the `mlyard:source` setting, with which a stack follows a Git branch from inside its cluster."""

import re
import urllib.parse
from typing import Annotated, Literal, Self

import pydantic

from mlyard.model import values
from mlyard.model.base import Model
from mlyard.model.ci import BackendUrl
from mlyard.model.containers import SecretRef

Host = Literal["github", "gitlab", "gitea"]

OWN_REPOSITORY = "."
TOKEN_VARIABLE, SSH_KEY_VARIABLE = "MLYARD_GIT_TOKEN", "MLYARD_GIT_SSH_KEY"
PGP_KEY = "-----BEGIN PGP PUBLIC KEY BLOCK-----"

_KNOWN_HOSTS: dict[str, Host] = {"github.com": "github", "gitlab.com": "gitlab", "gitea.com": "gitea"}
_SERVER, _PATH = r"[a-zA-Z0-9][\w.-]*", r"[\w~][\w.~+%/-]*"
_HTTP_URL = re.compile(rf"https?://{_SERVER}(:\d{{1,5}})?/{_PATH}", re.ASCII)
_SSH_URL = re.compile(rf"ssh://(\w[\w.-]*@)?{_SERVER}(:\d{{1,5}})?/{_PATH}|\w[\w.-]*@{_SERVER}:/?{_PATH}", re.ASCII)
_SSH_KEY = re.compile(r"(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/=]+( .*)?")


def _git_url(url: str) -> str:
    # The messages leave the URL out, since it may hold a token.
    if re.match(r"https?://[^/]*@", url):
        raise ValueError("has a login in it; take that out, and name the token as `token: {secret: NAME}`")
    if not (url == OWN_REPOSITORY or _HTTP_URL.fullmatch(url) or _SSH_URL.fullmatch(url)):
        raise ValueError("is not a Git URL; write https://HOST/TEAM/REPO.git, or git@HOST:TEAM/REPO.git")
    return url


def _public_key(key: str) -> str:
    if not (key.strip().startswith(PGP_KEY) or _SSH_KEY.fullmatch(key.strip())):
        raise ValueError("is not a public key; paste the line of an SSH .pub file, or `gpg --export --armor`")
    return key.strip()


def _certificate(text: str) -> str:
    if "PRIVATE KEY" in text or "-----BEGIN CERTIFICATE-----" not in text:
        raise ValueError("must hold only certificates, each from -----BEGIN CERTIFICATE-----")
    return text


def _inside_the_repository(path: str) -> str:
    if path.partition("/")[0] == "..":
        raise ValueError(f"{path!r} is outside the repository; write the path from its top")
    return path


_Branch = Annotated[values.Text, values.matching(r"(?!.*\.(\.|$))\w[\w.+@-]*(/\w[\w.+@-]*)*", "the name of a branch")]
_Interval = Annotated[values.Duration, values.no_longer_than("1d")]
_ApiUrl = Annotated[str, values.matching(r"https?://[^\s@]+", "an http or https URL without a login")]


class Source(Model):
    git: Annotated[str, pydantic.AfterValidator(_git_url)]
    """The repository's HTTPS or SSH URL. On the sandbox, `.` is the repository that this file is in."""
    branch: _Branch = "main"
    path: Annotated[values.RelativePath, pydantic.AfterValidator(_inside_the_repository)] = "."
    """The folder of the repository that has Pulumi.yaml."""
    interval: _Interval = "1m"
    """How often to look for a new commit."""
    token: SecretRef | None = None
    """The password for HTTPS, which also sets commit statuses."""
    username: values.Text = "x-access-token"
    """Goes with `token`. GitHub, GitLab and Gitea accept any name with an access token."""
    ssh_key: SecretRef | None = None
    """A private key without a passphrase."""
    known_hosts: str | None = None
    """The server's SSH keys, as `ssh-keyscan` prints them."""
    certificate: Annotated[str, pydantic.AfterValidator(_certificate)] | None = None
    """The authority that signed the server's certificate, in PEM, if it is not a public one."""
    signed_by: tuple[Annotated[str, pydantic.AfterValidator(_public_key)], ...] = ()
    """Public SSH or PGP keys. With any, the newest commit must be signed by one of them."""
    host: Host | None = None
    """Whose API takes commit statuses. Known for github.com, gitlab.com and gitea.com."""
    api: _ApiUrl | None = None
    """That API's URL, if it is not at its usual place on the Git server."""
    drift_interval: _Interval = "10m"
    """How often to compare the cluster with what is deployed."""
    repair_drift: bool = False
    """Undo edits by hand, as `drift --repair` does. Otherwise they are only reported."""
    state: BackendUrl | None = None
    """The Pulumi backend, where neither `Pulumi.yaml` nor `mlyard:ci` names one."""
    env: dict[values.VariableName, SecretRef] = pydantic.Field(default={})
    """Variables for Pulumi, such as the backend's login. The passphrase is taken from the `up` that sets it up."""
    annotations: dict[values.LabelKey, values.Text] = pydantic.Field(default={})
    """For the reconciler's ServiceAccount, such as `eks.amazonaws.com/role-arn`."""
    image: values.ImageReference | None = None
    """A ready image for the reconciler, in place of building one."""
    in_cluster: bool = True
    """With `false`, no reconciler is deployed, and `mlyard reconcile` must run somewhere else."""

    @pydantic.model_validator(mode="after")
    def _login_fits_the_url(self) -> Self:
        if self.is_over_ssh and self.in_cluster and not (self.ssh_key and self.known_hosts):
            raise ValueError("an SSH URL needs `sshKey: {secret: NAME}` and `knownHosts`; add them, or use HTTPS")
        if self.ssh_key and not self.is_over_ssh:
            raise ValueError("sshKey needs an SSH URL; write git@HOST:TEAM/REPO.git, or use `token`")
        if self.host and self.in_cluster and not self.token:
            raise ValueError("commit statuses need `token: {secret: NAME}`; add it, or remove `host`")
        if self.api and not self.status_host:
            raise ValueError("`api` needs `host`, which says whose API it is; add github, gitlab or gitea")
        return self

    @property
    def is_over_ssh(self) -> bool:
        return bool(_SSH_URL.fullmatch(self.git))

    @property
    def url(self) -> urllib.parse.SplitResult:
        is_short = self.is_over_ssh and "://" not in self.git
        return urllib.parse.urlsplit(f"ssh://{self.git.replace(':', '/', 1)}" if is_short else self.git)

    @property
    def status_host(self) -> Host | None:
        return self.host or _KNOWN_HOSTS.get(self.url.hostname or "")

    @property
    def secret_variables(self) -> dict[str, str]:
        """The name of the secret behind each of the reconciler's variables."""
        given = {**self.env, TOKEN_VARIABLE: self.token, SSH_KEY_VARIABLE: self.ssh_key}
        return {variable: each.secret for variable, each in given.items() if each}
