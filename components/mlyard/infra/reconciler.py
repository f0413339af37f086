"""Declare the reconciler, with which a stack follows its branch."""

import os
from collections.abc import Mapping
from pathlib import Path

from mlyard.infra.component import Component, Options, Ready, Target
from mlyard.infra.images.image import Image
from mlyard.infra.registry import Registry, encoded
from mlyard.pods import images
from mlyard.render import reconciler

_PASSPHRASE = "PULUMI_CONFIG_PASSPHRASE"


class Reconciler(Component):
    """Makes its image, its rights, a Secret with its logins, and its Deployment."""

    def __init__(
        self, target: Target, held: Mapping[str, str], registry: Registry, after: Ready, opts: Options = None
    ) -> None:
        super().__init__("Reconciler", "reconciler", opts)
        stack, source = target.stack, target.stack.settings.source
        objects = reconciler.objects(stack)
        if source and objects:
            needs = [after]
            if not source.image:
                needs.append(Image(stack, images.reconciler_context(), registry, opts).ready)
            variables = _passphrase() | {variable: held[name] for variable, name in source.secret_variables.items()}
            data = {reconciler.name_of(stack): {variable: encoded(value) for variable, value in variables.items()}}
            if registry.login and (pull_secret := reconciler.pull_secret_of(stack)):
                data[pull_secret] = {".dockerconfigjson": encoded(registry.login.docker_config(registry.address))}
            self._declare(target, objects, needs, data)
        # Its pod may be the one that runs this update, so only `up` waits for it, once Pulumi has saved the state.
        self._finish(None, after)


def _passphrase() -> dict[str, str]:
    """Return the one that this update runs with. No secret of the stack can hold it, since it opens them all."""
    if _PASSPHRASE in os.environ:
        return {_PASSPHRASE: os.environ[_PASSPHRASE]}
    if file := os.environ.get(f"{_PASSPHRASE}_FILE"):
        return {_PASSPHRASE: Path(file).read_text().strip()}
    return {}
