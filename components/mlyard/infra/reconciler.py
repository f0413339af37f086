"""Declare the reconciler, with which a stack follows its branch."""

from collections.abc import Mapping

from mlyard.infra.component import Component, Options, Ready, Target
from mlyard.infra.engine import passphrases
from mlyard.infra.images.image import Image
from mlyard.infra.registry import Registry, encoded
from mlyard.pods import images
from mlyard.render import reconciler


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
            # No secret of the stack can hold the passphrase, since it opens them all.
            variables = passphrases.as_variables()
            variables |= {variable: held[name] for variable, name in source.secret_variables.items()}
            data = {reconciler.name_of(stack): {variable: encoded(value) for variable, value in variables.items()}}
            if registry.login and (pull_secret := reconciler.pull_secret_of(stack)):
                data[pull_secret] = {".dockerconfigjson": encoded(registry.login.docker_config(registry.address))}
            self._declare(target, objects, needs, data)
        # Its pod may be the one that runs this update, so only `up` waits for it, once Pulumi has saved the state.
        self._finish(None, after)
