"""Define the `mlyard:ci` setting, which says how GitHub Actions reaches a stack."""

import re
import urllib.parse
from typing import Annotated, Any

import pydantic

from mlyard.model import values
from mlyard.model.base import Model

_Role = Annotated[str, values.matching(r"arn:aws[\w-]*:iam::\d{12}:role/[\w+=,.@/-]+", "the ARN of an IAM role")]
_SecretName = Annotated[str, values.matching(r"[A-Za-z_]\w*", "the name of a GitHub secret: use letters, digits and _")]
_Label = Annotated[str, values.matching(r"\w[\w.=/-]*", "a runner's label, such as ubuntu-24.04")]


class Aws(Model):
    role: _Role
    """What `up` assumes, through OIDC."""
    read_role: _Role
    """What `preview` and `drift` assume. A pull request's code runs with it, so let it only read."""
    region: Annotated[str, values.matching(r"[a-z0-9-]+", "a region, such as eu-west-1")]
    eks_cluster: Annotated[str, values.matching(r"\w[\w-]*", "the name of an EKS cluster")] | None = None
    """The cluster to make the stack's kube context for."""


def _pinned_step(step: dict[str, Any]) -> dict[str, Any]:
    if ("uses" in step) == ("run" in step):
        raise ValueError("a step has either `run` or `uses`; give one")
    if "uses" in step and not re.fullmatch(r"\./.*|\S+@[0-9a-f]{40}", str(step["uses"])):
        raise ValueError("pin the action to a commit, as in `uses: owner/action@<40 hex digits>`: a tag can be moved")
    return step


def _backend_url(url: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+://[^\s@${}]+", url):
        raise ValueError("must be a URL without a password, such as s3://bucket; give any other as a secret variable")
    return url


BackendUrl = Annotated[str, pydantic.AfterValidator(_backend_url)]


class Ci(Model):
    runner: Annotated[tuple[_Label, ...], values.ONE_OR_SEVERAL] = pydantic.Field(
        default=("ubuntu-24.04",), min_length=1
    )
    """The label, or labels, of a runner that reaches the cluster."""
    after: tuple[str, ...] = ()
    """Stacks that must have been deployed first."""
    state: BackendUrl | None = None
    """The Pulumi backend, where `Pulumi.yaml` names none."""
    aws: Aws | None = None
    """Log in to AWS, and to the stack's registry if that is ECR."""
    kubeconfig_secret: _SecretName | None = None
    """The GitHub secret that holds a kubeconfig with the stack's context."""
    env_secrets: dict[_SecretName, _SecretName] = pydantic.Field(
        default={"PULUMI_CONFIG_PASSPHRASE": "PULUMI_CONFIG_PASSPHRASE"}
    )
    """Variables for mlyard and Pulumi, each with the GitHub secret that holds it."""
    login: tuple[Annotated[dict[str, Any], pydantic.AfterValidator(_pinned_step)], ...] = ()
    """Workflow steps that log in anywhere else. They may ask for an OIDC token."""
    preview: bool = True
    """Whether pull requests from this repository's own branches get a preview, and with it these credentials."""

    @property
    def lacks_a_region(self) -> bool:
        """Whether the state is on S3, and nothing here gives the region from which its client finds the server."""
        if not self.state or not self.state.startswith("s3://") or self.aws or self.login:
            return False
        given = {*urllib.parse.parse_qs(self.state.partition("?")[2]), *self.env_secrets}
        return not given & {"region", "endpoint", "profile", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE"}
