"""Reach a stack's registry from this machine."""

import base64
import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from mlyard.cluster import kubectl
from mlyard.cluster.api import Api, kube_contexts
from mlyard.errors import MlyardError
from mlyard.pods import images
from mlyard.render import registry
from mlyard.resolved import Stack

Access = tuple[str, dict[str, str]]
"""An address, and the variables that log crane in there."""


@dataclasses.dataclass(frozen=True)
class Login:
    username: str
    password: str = dataclasses.field(repr=False)

    def docker_config(self, address: str) -> str:
        auth = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return json.dumps({"auths": {address.partition("/")[0]: {"auth": auth}}})


def live_login(api: Api, stack: Stack) -> Login | None:
    """Return the login with which the stack's pods pull."""
    secret = api.get("Secret", images.PULL_SECRET, stack.namespace)
    logins = json.loads(base64.b64decode(secret["data"][".dockerconfigjson"]))["auths"].values() if secret else ()
    return next((Login(*base64.b64decode(each["auth"]).decode().split(":", 1)) for each in logins), None)


@contextlib.contextmanager
def reached(stack: Stack, login: Login | None) -> Iterator[Access]:
    with contextlib.ExitStack() as opened:
        address, variables = stack.settings.registry.address, {}
        if not stack.settings.registry.url:
            forward = kubectl.port_forward(stack, f"service/{registry.NAME}", registry.PORT)
            address = f"127.0.0.1:{opened.enter_context(forward).port}"
        if login:
            variables["DOCKER_CONFIG"] = opened.enter_context(tempfile.TemporaryDirectory())
            Path(variables["DOCKER_CONFIG"], "config.json").write_text(login.docker_config(address))
        yield address, variables


def of_another(stack: Stack) -> contextlib.AbstractContextManager[Access]:
    """Reach another stack's registry through its cluster or, without its context, with this machine's own login."""
    settings = stack.settings.registry
    if not (settings.url and not settings.password) and stack.context in kube_contexts():
        return reached(stack, live_login(Api(stack.context), stack))
    if settings.url or settings.host:
        return contextlib.nullcontext((settings.address, {}))
    raise MlyardError(f"the registry of {stack.name} is reached only through the kube context {stack.context}; add it")
