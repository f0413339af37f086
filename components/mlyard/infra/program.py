"""The Pulumi program of an mlyard repository. Its `__main__.py` calls `run`."""

import pulumi

from mlyard import startup
from mlyard.errors import MlyardError


def run() -> None:
    startup.collect_garbage_rarely()
    from mlyard.infra import components, engine
    from mlyard.repo import Repository

    try:
        engine.check_shell(pulumi.get_stack())
        stack = Repository.current().resolve(pulumi.get_stack())
    except MlyardError as error:
        raise pulumi.RunError(str(error)) from None
    site = components.Site(stack)
    components.deploy(site)
    pulumi.export("namespace", site.namespace)
    pulumi.export("registry", site.registry.address)
